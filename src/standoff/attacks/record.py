"""The closest adversarial point that an attack has seen for each input, and what it cost."""

import math
from collections import Counter

import torch
from torch import Tensor

from standoff import pulse

# Traces hold the best distance at these numbers of calls, so their size is bounded.
_MARKS = sorted(
    {
        round(mantissa * 10**power)
        for power in range(10)
        for mantissa in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
    }
)


class Record:
    """Lives on the inputs' device, and never waits for it until `traces` is called."""

    def __init__(self, x: Tensor, remarks: Counter[str] | None = None) -> None:
        self.witness = torch.full_like(x, torch.nan)
        self.distance = x.new_full((len(x),), torch.inf)
        self.calls = torch.zeros(len(x), dtype=torch.int64, device=x.device)
        # What the user must hear, and of how many inputs.
        self.remarks = Counter[str]() if remarks is None else remarks
        self._marks = torch.tensor(_MARKS, device=x.device)
        self._at_marks = x.new_full((len(x), len(_MARKS) + 1), torch.inf)

    def charge(self, rows: Tensor, calls: int) -> None:
        pulse.beat()
        self.calls.index_add_(0, rows, torch.ones_like(rows), alpha=calls)

    def offer(self, rows: Tensor, points: Tensor, distance: Tensor) -> None:
        """Keep each point that is closer than the best of its row."""
        closer = distance < self.distance[rows]
        best = torch.where(closer, distance, self.distance[rows])
        self.distance[rows] = best
        self.witness[rows] = torch.where(closer[:, None], points, self.witness[rows])
        self._at_marks[rows, torch.searchsorted(self._marks, self.calls[rows])] = best

    def forget_witnesses(self) -> None:
        self.witness.fill_(torch.nan)
        self.distance.fill_(torch.inf)
        self._at_marks.fill_(torch.inf)

    def traces(self, final: Tensor) -> list[list[tuple[int, float]]]:
        """Each input's improvements. They end at `final`, the distance that was confirmed."""
        traces = []
        for seen, calls, floor in zip(
            self._at_marks.tolist(), self.calls.tolist(), final.tolist(), strict=True
        ):
            trace: list[tuple[int, float]] = []
            for mark, distance in zip(_MARKS, seen, strict=False):
                if distance < (trace[-1][1] if trace else torch.inf):
                    trace.append((min(mark, calls), distance))
            if trace and not math.isnan(floor):
                earlier = [step for step in trace[:-1] if step[1] > floor]
                traces.append([*earlier, (trace[-1][0], floor)])
            else:
                traces.append([])
        return traces
