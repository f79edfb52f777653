"""How many inputs a batch may hold, and how long it will take, by what became of earlier ones."""

import logging
import math

from standoff.run.stages.tasks import Task
from standoff.run.store.folder import Store

log = logging.getLogger("standoff")


class BatchSizes:
    """A batch is saved only when it ends, so one that cannot end in its job is lost work.

    Slowness alone makes no batch smaller: on a GPU, half the inputs may take just as long.
    """

    def __init__(self, store: Store) -> None:
        self._overruns = store.journal("overruns")
        self._fits_memory = math.inf
        self._fits_job: dict[str, int] = {
            entry["recipe"]: entry["most"] for entry in self._overruns.read()
        }
        self._seconds_each: dict[str, float] = {}

    def is_too_large(self, task: Task) -> bool:
        most = min(self._fits_memory, self._fits_job.get(task.asked.recipe, math.inf))
        return len(task.samples) > most

    def expected_seconds(self, task: Task) -> float:
        """0 until this job has finished such a batch."""
        return self._seconds_each.get(task.asked.recipe, 0.0) * len(task.samples)

    def took(self, task: Task, seconds: float) -> None:
        self._seconds_each[task.asked.recipe] = seconds / len(task.samples)

    def ran_out_of_memory(self, task: Task) -> None:
        self._fits_memory = min(self._fits_memory, _half(task))
        log.warning("out of memory; going on in batches of %d", self._fits_memory)

    def outlasted_job(self, task: Task) -> None:
        if len(task.samples) > 1:
            self._overruns.append({"recipe": task.asked.recipe, "most": _half(task)})
            log.warning(
                "a batch outlasted the wall time; later jobs take batches of %d", _half(task)
            )

    def close(self) -> None:
        self._overruns.close()


def _half(task: Task) -> int:
    return math.ceil(len(task.samples) / 2)
