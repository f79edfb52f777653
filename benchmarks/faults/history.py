"""All that a store has ever held, read by the format in docs/results.md, without standoff."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


@dataclass
class History:
    results: Path
    seen: dict[str, Entry] = field(default_factory=dict)  # finished work and errors, by id
    spoiled: set[str] = field(default_factory=set)  # entries that a fault destroyed
    trainings: set[int] = field(default_factory=set)  # the time of each finished network's file
    spoiled_trainings: int = 0
    _read_to: dict[Path, int] = field(default_factory=dict)

    @property
    def progress(self) -> int:
        return len(self.seen) - len(self.spoiled)

    def look(self) -> None:
        """Take note of what has been added."""
        for lane in lanes(self.results):
            start = self._read_to.get(lane, 0)
            if lane.stat().st_size > start:
                with lane.open("rb") as file:
                    file.seek(start)
                    text = file.read()
                self._read_to[lane] = start + text.rfind(b"\n") + 1
                self.seen |= {each["id"]: each for each in _parse(lane, text) if "inputs" in each}
        for path in self.results.glob("training/*.safetensors"):
            with suppress(FileNotFoundError):
                self.trainings.add(path.stat().st_mtime_ns)

    @contextmanager
    def damaging(self) -> Iterator[None]:
        """Exactly what is whole before the block and not after it may be computed again."""
        self.look()
        whole, networks = self._whole(), self._networks()
        yield
        self.spoiled |= whole - self._whole()
        self.spoiled_trainings += bool(networks - self._networks())
        self._read_to.clear()

    def _whole(self) -> set[str]:
        return {each["id"] for each in stored(self.results) if is_whole(each)}

    def _networks(self) -> set[bytes]:
        return {path.read_bytes() for path in self.results.glob("training/*.safetensors")}


def lanes(results: Path) -> list[Path]:
    return sorted(results.glob("store/*/*.jsonl"))


def stored(results: Path) -> list[Entry]:
    """The entries whose lines are there now, and are not withdrawn."""
    entries = [each for lane in lanes(results) for each in _parse(lane, lane.read_bytes())]
    withdrawn = {name for each in entries for name in each.get("withdraws", ())}
    return [each for each in entries if "inputs" in each and each["id"] not in withdrawn]


def attachment(entry: Entry, name: str) -> bytes:
    start, size = entry[name]
    with suppress(FileNotFoundError), entry["lane"].with_suffix(".bin").open("rb") as arrays:
        arrays.seek(start)
        return arrays.read(size)
    return b""


def certificate(entry: Entry) -> Path | None:
    if "certificates" not in entry or "error" in entry:
        return None
    return (
        entry["lane"].parent / "certificates" / f"{entry['certificates']}{entry['index'][0]}.cert"
    )


def has_attachments(entry: Entry) -> bool:
    checksums = entry.get("checksums", {}).items()
    return all(zlib.crc32(attachment(entry, name)) == value for name, value in checksums)


def is_whole(entry: Entry) -> bool:
    path = certificate(entry)
    return has_attachments(entry) and (path is None or _unpacks(path))


def _unpacks(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            archive.read("claim.json"), archive.read("proof.bin")
    except Exception:
        return False
    return True


def _parse(lane: Path, text: bytes) -> Iterator[Entry]:
    for line in text.split(b"\n")[:-1]:
        head, _, rest = line.partition(b",")
        if head == b'{"crc":"%08x"' % zlib.crc32(rest):
            yield json.loads(line) | {"lane": lane, "stage": lane.name.partition("-")[0]}
