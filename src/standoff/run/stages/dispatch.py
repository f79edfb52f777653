"""Feeds a stage's tasks to workers from one queue, and saves each result as it arrives."""

import logging
import math
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace

from standoff.errors import SolverUnavailableError, StandoffError, StandoffWarning
from standoff.run.hosts.workers import Placement, Reply, Workers, despite_ray, open_workers
from standoff.run.stages.batch_sizes import BatchSizes
from standoff.run.stages.tasks import Finding, Samples, Stage, Task
from standoff.run.stages.watching import SECONDS_BETWEEN_LOOKS, Worker
from standoff.run.store.folder import Store
from standoff.run.store.journal import Entry, Journal
from standoff.run.store.ledger import mend
from standoff.run.store.records import Record

log = logging.getLogger("standoff")

Advance = Callable[[int], None]

_DEATHS_ALLOWED = 2
_LONGEST_REST = 300.0
_WALL_GRACE = 5.0
_INTERRUPT_GRACE = 2.0
_HUNG_INPUTS_IN_A_ROW = 3


class OutOfTime(Exception):  # noqa: N818
    """The job's wall time is near, and work is left."""

    def __init__(self, progressed: bool) -> None:
        super().__init__("the wall time is near")
        self.progressed = progressed


@contextmanager
def _silently(description: str, total: int) -> Iterator[Advance]:
    yield lambda count: None


@dataclass(frozen=True)
class Terms:
    """The conditions under which a stage works."""

    placement: Placement = field(default_factory=Placement)
    stamp: Entry = field(default_factory=dict)  # stored with each result
    deadline: float = math.inf  # on the clock of `time.time`
    memory_mb: int = 0
    grace: float = 10.0  # a worker is killed this long, and a tenth, after its time limit
    silence: float = math.inf  # work without a time limit has hung if it shows no progress so long
    patience: float = 0.0  # seconds for which a solver may stay unavailable
    # A workflow stores an exception as its input's error and goes on. A command stops at it, and
    # when it is typed again, tries stored errors again.
    unattended: bool = False
    progress: Callable[[str, int], AbstractContextManager[Advance]] = _silently


def work(stage: Stage, store: Store, samples: Samples, terms: Terms) -> None:
    """Return once the stage is finished for every input, whoever finished it."""
    _rename_recipes(stage, store)
    despite_ray(
        lambda placement: _work(stage, store, samples, replace(terms, placement=placement)),
        terms.placement,
    )


def _work(stage: Stage, store: Store, samples: Samples, terms: Terms) -> None:
    waiting, progressed = samples.distinct(), False
    while len(waiting):
        with store.claiming(stage.name, waiting.index.tolist()) as held:
            mine = [index in held for index in waiting.index.tolist()]
            rows = [row for row, claimed in enumerate(mine) if claimed]
            ledger = mend(store, waiting[rows], terms.memory_mb, retry=not terms.unattended)
            if rows and (tasks := stage.tasks(ledger, waiting[rows])):
                paused = _work_through(tasks, stage, store, terms, progressed)
                progressed = True
                if paused:
                    continue
        waiting = waiting[[row for row, claimed in enumerate(mine) if not claimed]]
        if len(waiting):
            if time.time() > terms.deadline:
                raise OutOfTime(progressed=True)
            if rows or not progressed:
                log.info("another process is working on %d of the inputs; waiting", len(waiting))
            progressed = True
            time.sleep(2)


def _rename_recipes(stage: Stage, store: Store) -> None:
    moved = {old: new for old, new in stage.former_recipes().items() if old != new}
    with closing(store.journal(stage.name)) as journal:
        if moved and any(entry.get("recipe") in moved for entry in journal.read()):
            journal.rename(moved)


def _work_through(
    tasks: list[Task], stage: Stage, store: Store, terms: Terms, progressed: bool
) -> bool:
    """True if a pause took some of a task's time, which may then still be owed."""
    if time.time() > terms.deadline:
        raise OutOfTime(progressed)
    placement = replace(terms.placement, workers=min(terms.placement.workers, len(tasks)))
    if placement.watched and placement.workers == 1 and not placement.gpu:
        placement = replace(placement, ray=None)  # a last open input is not worth Ray's start
    with (
        closing(store.journal(stage.name)) as journal,
        closing(BatchSizes(store)) as sizes,
        terms.progress(stage.name, sum(len(task.samples) for task in tasks)) as advance,
        open_workers(stage.build(), placement) as hosts,
    ):
        dispatcher = _Dispatcher(
            hosts, journal, sizes, replace(terms, placement=placement), advance
        )
        try:
            finished = dispatcher.run(tasks)
        except KeyboardInterrupt:
            dispatcher.keep_unfinished()
            raise
        if not finished:
            raise OutOfTime(progressed or dispatcher.progressed)
    return dispatcher.paused


class _Dispatcher:
    def __init__(
        self, hosts: Workers, journal: Journal, sizes: BatchSizes, terms: Terms, advance: Advance
    ) -> None:
        self.progressed = self.paused = False
        self._hosts, self._journal, self._terms, self._advance = hosts, journal, terms, advance
        self._workers = [Worker(number) for number in range(terms.placement.workers)]
        self._queue: deque[Task] = deque()
        self._sizes = sizes
        self._hung_in_a_row = Counter[str]()  # inputs, by recipe
        self._room: float | None = None  # the time that this job had for its first task
        self._sliced = False
        self._refused_since: float | None = None
        self._warned: set[str] = set()

    def run(self, tasks: list[Task]) -> bool:
        """Whether every task was finished before the wall time."""
        self._queue.extend(tasks)
        while self._queue or any(worker.task for worker in self._workers):
            fits = all(self._feed(worker) for worker in self._workers)
            if not fits and not any(worker.task for worker in self._workers):
                return False
            replies = self._hosts.wait(SECONDS_BETWEEN_LOOKS)
            now = self._look()
            for number, reply in replies:
                self._settle(self._workers[number], reply)
            self._end_hung_workers()
            # Slurm's clock stands still with the job.
            paused = max(worker.paused for worker in self._workers)
            if now - paused > self._terms.deadline + _WALL_GRACE:
                self._note_overruns()
                break
        return not (self._queue or self._sliced or any(worker.task for worker in self._workers))

    def _look(self) -> float:
        """Note how long the workers stood still, as this process did. Returns the time."""
        now = time.time()
        for worker in self._workers:
            worker.look(now, blocking=self._terms.placement.in_this_process)
        return now

    def _note_overruns(self) -> None:
        for worker in self._workers:
            if worker.task and worker.worked > (self._room or 0) / 2:
                self._sizes.outlasted_job(worker.task)

    def keep_unfinished(self) -> None:
        """After Ctrl-C, save what the workers can tell at once of the inputs that they hold."""
        until = time.time() + _INTERRUPT_GRACE if self._hosts.interrupt() else 0
        while any(worker.task for worker in self._workers) and time.time() < until:
            for number, reply in self._hosts.wait(0.1):
                task, self._workers[number].task = self._workers[number].task, None
                self._keep(task, reply)

    def _keep(self, task: Task | None, reply: Reply) -> None:
        if task and isinstance(reply.result, Finding):
            if reply.trouble:  # the rest of its time is still owed
                task = replace(task, seconds=min(reply.result.record.seconds, task.seconds or 0))
            self._save(task, reply.result)

    def _feed(self, worker: Worker) -> bool:
        """False if the next task no longer fits in this job."""
        if worker.busy or not self._queue or time.time() < worker.rests_until:
            return True
        if worker.ready:
            worker.task = self._next_task()
            if worker.task is None:
                return False
        worker.begin()
        self._hosts.submit(worker.number, worker.task)
        return True

    def _next_task(self) -> Task | None:
        while self._sizes.is_too_large(self._queue[0]):
            self._queue.extendleft(reversed(self._queue.popleft().halves()))
        left = self._terms.deadline - time.time()
        self._room = self._room or left
        limit = self._queue[0].seconds
        needed = limit or self._sizes.expected_seconds(self._queue[0])
        if needed < left:
            return self._queue.popleft()
        # A limit that no job of this length can hold is spent in slices.
        if limit and limit >= self._room and left > max(self._room / 2, 0):
            self._sliced = True
            return replace(self._queue.popleft(), seconds=left)
        return None

    def _settle(self, worker: Worker, reply: Reply) -> None:
        task, worker.task, worker.busy = worker.task, None, False
        for message in reply.warned:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, StandoffWarning, stacklevel=1)
        if reply.trouble == "interrupted":
            self._keep(task, reply)
            raise KeyboardInterrupt
        if reply.trouble == "full":  # no input is to blame, though the journal may still have room
            raise StandoffError(reply.cause)
        if reply.trouble == "unavailable":
            self._back_off(worker, task, reply.cause)
        elif task is None and reply.trouble == "lost" and worker.ready:
            self._replace(worker)  # it died while idle
        elif task is None and reply.trouble == "lost":
            self._load_again(worker, reply.cause)
        elif task is None:
            if reply.trouble:
                raise StandoffError(reply.cause)
            worker.ready, worker.failed_loads = True, 0
        elif reply.trouble is None:
            worker.refusals, self._refused_since = 0, None
            self._hung_in_a_row[task.asked.recipe] = 0
            self._sizes.took(task, worker.worked)
            self._accept(task, reply.result, worker.paused)
        else:
            self._recover(worker, task, reply)

    def _accept(self, task: Task, finding: Finding, paused: float) -> None:
        """A pause is no work, and no part of a time limit."""
        if paused and finding.record.error:  # which may be a time-out that the pause caused
            self._queue.appendleft(task)
            return
        if paused:
            worked = max(finding.record.seconds - paused, 0.0)
            finding = replace(finding, record=replace(finding.record, seconds=worked))
            if task.seconds:
                task, self.paused = replace(task, seconds=min(worked, task.seconds)), True
        self._save(task, finding)

    def _back_off(self, worker: Worker, task: Task | None, cause: str) -> None:
        self._refused_since = self._refused_since or time.time()
        others_work = any(other.task for other in self._workers)
        if time.time() - self._refused_since >= self._terms.patience and not others_work:
            raise SolverUnavailableError(cause)
        if task:
            self._queue.appendleft(task)
        rest = min(2.0**worker.refusals, _LONGEST_REST)
        worker.refusals, worker.rests_until = min(worker.refusals + 1, 16), time.time() + rest
        log.warning("%s; trying again in %.0f s", cause, rest)

    def _recover(self, worker: Worker, task: Task, reply: Reply) -> None:
        """Narrow the trouble down to one input, so that the others go on."""
        if reply.trouble == "error" and not self._terms.unattended:
            raise StandoffError(reply.cause)
        # An error on a GPU can spoil all that its process does afterwards.
        if reply.trouble == "lost" or (reply.trouble == "error" and self._terms.placement.gpu):
            self._replace(worker)
        if len(task.samples) > 1:
            if reply.trouble == "memory":
                self._sizes.ran_out_of_memory(task)
            self._queue.extendleft(reversed(task.halves()))
        elif reply.trouble == "lost" and task.deaths + 1 < _DEATHS_ALLOWED:
            self._queue.append(replace(task, deaths=task.deaths + 1))
        else:
            memory = 0 if reply.trouble == "error" else self._terms.memory_mb
            self._fail(worker, task, reply.cause, memory)

    def _end_hung_workers(self) -> None:
        for worker in self._workers:
            task = worker.task
            if task and task.seconds is not None:
                if worker.worked > 1.1 * task.seconds + self._terms.grace:
                    self._replace(worker)
                    self._fail(worker, task, f"the solver hung past its {task.seconds:g} s limit")
            elif worker.busy and (
                seconds := worker.silent_too_long(self._hosts, self._terms.silence)
            ):
                cause = f"no sign of progress for {seconds:g} s (see jobs.hang_minutes)"
                if task:
                    self._narrow_hang(worker, task, cause)
                else:
                    self._load_again(worker, f"a worker hung while it loaded: {cause}")

    def _narrow_hang(self, worker: Worker, task: Task, cause: str) -> None:
        """Only an input that hangs for a second time, and then alone, is failed."""
        self._replace(worker)
        name, recipe = task.asked.attack or self._journal.kind, task.asked.recipe
        if len(task.samples) > 1 or not task.suspect:
            log.warning("%s hung on %d inputs: %s; trying again", name, len(task.samples), cause)
            task = replace(task, suspect=True)
            self._queue.extendleft(reversed(task.halves()) if len(task.samples) > 1 else [task])
            return
        self._fail(worker, task, f"it hung: {cause}")
        self._hung_in_a_row[recipe] += 1
        if self._hung_in_a_row[recipe] >= _HUNG_INPUTS_IN_A_ROW:
            raise StandoffError(f"{name} hung on {_HUNG_INPUTS_IN_A_ROW} inputs in a row: {cause}")

    def _load_again(self, worker: Worker, cause: str) -> None:
        self._replace(worker)
        worker.failed_loads += 1
        if worker.failed_loads >= _DEATHS_ALLOWED:
            raise StandoffError(cause)
        log.warning("%s; starting another", cause)

    def _replace(self, worker: Worker) -> None:
        self._hosts.replace(worker.number)
        worker.task, worker.busy, worker.ready = None, False, False

    def _fail(self, worker: Worker, task: Task, cause: str, memory_mb: int = 0) -> None:
        self._save(task, Finding(Record(error=cause, seconds=worker.worked, memory_mb=memory_mb)))

    def _save(self, task: Task, finding: Finding) -> None:
        samples = task.samples
        keys, index = samples.keys.tolist(), samples.index.tolist()
        asked = replace(task.asked, inputs=keys, index=index, granted=task.seconds or 0.0)
        fields = self._terms.stamp | asked.fields() | finding.record.fields()
        self._journal.append(fields, **finding.attachments)
        if cause := finding.record.error:
            log.warning("input %d failed: %s", samples.index[0], cause)
        self.progressed = True
        self._advance(len(samples))
