// A click on a heading sorts by that column, and a second one reverses. Empty cells stay last.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const table = heading.closest("table");
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const compare = heading.classList.contains("number")
      ? (a, b) => a.dataset.value - b.dataset.value
      : (a, b) => a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const rows = [...table.tBodies[0].rows].sort((...pair) => {
      const [a, b] = pair.map((row) => row.cells[heading.cellIndex]);
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
      return sign * compare(a, b);
    });
    table.tBodies[0].append(...rows);
  });
}

for (const image of document.querySelectorAll(".plot img")) {
  image.addEventListener("click", () => image.classList.toggle("zoomed"));
}
