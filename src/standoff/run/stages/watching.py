"""What is known of a worker from outside: how long it has worked, stood still and been silent."""

import time
from dataclasses import dataclass

from standoff.run.hosts.workers import Workers
from standoff.run.stages.tasks import Task

SECONDS_BETWEEN_LOOKS = 0.5
_SHORTEST_PAUSE = 2.0  # a look that comes this late means that the job was suspended
_LOADING_FACTOR = 2.0  # loading gives no signs of progress, and may have to compile
# Halving an honest batch too early harms no result, so the search for a hung input can hurry.
_NARROWING_FACTOR = 0.1


@dataclass
class Worker:
    number: int
    ready: bool = False
    busy: bool = False
    task: Task | None = None  # None while it gets ready
    since: float = 0.0
    seen: float = 0.0  # when it was last looked at
    paused: float = 0.0  # seconds for which its task stood still
    rests_until: float = 0.0
    refusals: int = 0
    failed_loads: int = 0  # in a row
    _pulse: object = None
    _heard: float = 0.0  # how long it had worked when its pulse was last seen to change

    @property
    def worked(self) -> float:
        """On its task, up to the last look."""
        return self.seen - self.since - self.paused

    def begin(self) -> None:
        self.busy, self.paused, self._heard = True, 0.0, 0.0
        self.since = self.seen = time.time()

    def look(self, now: float, *, blocking: bool) -> None:
        """`blocking` if it works in the watcher's own process, which makes every look late."""
        late, self.seen = now - self.seen - SECONDS_BETWEEN_LOOKS, now
        if self.busy and late > _SHORTEST_PAUSE and not blocking:
            self.paused += late

    def silent_too_long(self, hosts: Workers, silence: float) -> float | None:
        """The seconds of silence that it was allowed, if it has used them up."""
        if self.task is None:
            silence *= _LOADING_FACTOR
        elif self.task.suspect and len(self.task.samples) > 1:
            silence *= _NARROWING_FACTOR
        if self.worked - self._heard < silence / 10:  # asking Ray takes a round trip
            return None
        former, self._pulse = self._pulse, hosts.pulse(self.number)
        if self._pulse is None or self._pulse != former:
            self._heard = self.worked
        return silence if self.worked - self._heard > silence else None
