"""One study, from an empty folder to its report, through many faults and restarts."""

import signal
import time
from collections import Counter
from dataclasses import dataclass
from random import Random

from benchmarks.faults import processes
from benchmarks.faults.blows import BLOWS
from benchmarks.faults.damage import damage
from benchmarks.faults.history import History, stored
from benchmarks.faults.running import Run

CRASH = "kill everything"  # files are damaged after it, while nothing writes to them
_SHARE_AT_ANY_MOMENT = 0.15  # the others wait until something has just been saved
_SECONDS_BETWEEN_LOOKS = 0.03
_LONGEST_SILENCE = 600


@dataclass(frozen=True)
class Fault:
    kind: str
    due: float  # the share of the study's work that is stored by then; 0 is during training
    delay: float | None = None  # seconds after the last fault, if it waits for nothing to be saved


def schedule(counts: dict[str, int], chance: Random) -> list[Fault]:
    """Spread over the study, with some before its first result and after its last."""
    faults = []
    for kind, count in counts.items():
        for turn in range(count):
            due = 1.04 * (turn + chance.random()) / count - 0.03
            anytime = not 0 < due < 1 or chance.random() < _SHARE_AT_ANY_MOMENT
            faults.append(Fault(kind, min(due, 1), chance.uniform(0.5, 6) if anytime else None))
    return sorted(faults, key=lambda fault: fault.due)


class StuckError(Exception):
    """The run does not finish, though no fault stands in its way."""


class Trial:
    def __init__(self, run: Run, entries: int, damages: int, chance: Random) -> None:
        """A clean run stores `entries`. Each crash damages `damages` files."""
        self.history, self.hits = History(run.folder / "results"), Counter[str]()
        self._run, self._entries, self._damages, self._chance = run, entries, damages, chance
        self._last_hit, self._seen_then = time.monotonic(), 0

    def finish(self, faults: list[Fault]) -> None:
        """Start the run again, as an operator would, until it finds nothing to do."""
        run, waiting, undisturbed = self._run, list(faults), 0
        while True:
            before = self.hits.total()
            run.start()
            self._watch(waiting)
            if self.hits.total() > before:
                undisturbed = 0
            elif run.snakemake.returncode:
                raise StuckError(f"start {run.starts} failed by itself: see {run.log}")
            elif (undisturbed := undisturbed + 1) > 3:
                raise StuckError(f"there is always something to be done: see {run.log}")
            if run.snakemake.returncode == 0:
                if errors := sum("error" in each for each in stored(self.history.results)):
                    print(f"forgetting {errors} failed inputs", flush=True)
                    run.forget_errors()
                elif "Nothing to be done" in run.output():
                    return

    def _watch(self, waiting: list[Fault]) -> None:
        changed, seen = time.monotonic(), len(self.history.seen)
        while self._run.is_alive():
            self.history.look()
            if len(self.history.seen) > seen:
                changed, seen = time.monotonic(), len(self.history.seen)
            elif time.monotonic() - max(changed, self._last_hit) > _LONGEST_SILENCE:
                raise StuckError(f"start {self._run.starts} hangs: see {self._run.log}")
            if struck := next((f for f in waiting if self._is_due(f) and self._strike(f)), None):
                waiting.remove(struck)
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _is_due(self, fault: Fault) -> bool:
        if fault.due == 0:
            return any(self.history.results.glob("training/*.checkpoint"))
        if self.history.progress < fault.due * self._entries:
            return False
        if fault.delay is None:
            return len(self.history.seen) > self._seen_then
        return time.monotonic() > self._last_hit + fault.delay and bool(processes.jobs())

    def _strike(self, fault: Fault) -> bool:
        if (hit := BLOWS[fault.kind](self._run, self._chance)) is None:
            return False
        self._note(fault.kind, hit)
        if fault.kind == CRASH:
            while processes.send(processes.everyone(), signal.SIGKILL):
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self.history.damaging():
                harmed = (damage(self._run.folder, self._chance) for _ in range(20 * self._damages))
                for _, what in zip(range(self._damages), filter(None, harmed), strict=False):
                    self._note("damaged file", what)
        self.history.look()
        self._last_hit, self._seen_then = time.monotonic(), len(self.history.seen)
        return True

    def _note(self, kind: str, what: str) -> None:
        self.hits[kind] += 1
        line = (
            f"{self.hits.total():4} at {self.history.progress / self._entries:4.0%}  {kind}: {what}"
        )
        print(line, flush=True)
        with self._run.log.open("a") as log:
            log.write(f"=== {line}\n")
