"""How far each stage has come for each model, read from the store without a lock."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from standoff.run.results.floor_results import floor_progress, floor_stores
from standoff.run.store.bounds import Ruling
from standoff.run.store.folder import CHECKING, STAGES
from standoff.run.store.ledger import Ledger, seconds_owed
from standoff.run.store.proofs import PROVED, certificate_name
from standoff.run.store.recipes import earlier_guard_recipes, guard_recipe, solver_recipe
from standoff.run.store.records import Record
from standoff.run.store.samples import Samples
from standoff.run.study.plan import Card, PlannedModel, Results
from standoff.run.study.stages import PlannedStage


@dataclass
class StageCount:
    """`done`, `open`, `failed` and `waiting` add up to `planned`."""

    stage: str
    model: str
    planned: int
    done: int = 0
    open: int = 0  # tried, and not decided within the time limit
    failed: int = 0
    core_seconds: float = 0.0
    gpu_seconds: float = 0.0
    seconds_left: float | None = None  # of one worker; None until there is something to go by
    records: list[Record] = field(default_factory=list)
    errors: list[Record] = field(default_factory=list)

    @property
    def waiting(self) -> int:
        return self.planned - self.done - self.open - self.failed

    def charge(self, records: list[Record]) -> None:
        self.records += records
        self.core_seconds += sum(record.seconds for record in records)
        self.gpu_seconds += sum(record.seconds for record in records if record.gpu)


@dataclass(frozen=True)
class ModelView:
    """All that a results folder holds about one model. Parts not yet made are None."""

    results: Results
    model: PlannedModel
    card: Card | None
    data: Card | None
    ledger: Ledger | None
    samples: Samples | None

    @property
    def stages(self) -> list[PlannedStage]:
        solvable = not (self.card and self.card["unsolvable"])
        return self.results.plan.stages(self.model, solvable=solvable)

    def guard_recipes(self, guard: PlannedStage, epsilon: float) -> list[str]:
        """Today's first."""
        attacks = self.data["guard_attacks"].values() if self.data else []
        solver = solver_recipe(guard.solver, guard.schedule) if guard.solver else ""
        earlier = earlier_guard_recipes(epsilon, guard.mode, guard.solver, guard.schedule)
        return [guard_recipe(epsilon, guard.mode, solver, attacks), *earlier]

    def rulings(self, guard: PlannedStage, epsilon: float) -> list[Ruling | None]:
        """One for each planned input."""
        if not (self.ledger and self.data):
            return []
        recipes, keys = self.guard_recipes(guard, epsilon), self.data["keys"]
        return [self.ledger.ruling(key, epsilon, recipes, guard.solver) for key in keys]

    def progress(self) -> Iterator[StageCount]:
        name = self.model.name
        made = StageCount("load" if self.model.spec else "train", name, 1)
        if self.card:
            made.done, made.seconds_left = 1, 0.0
            made.core_seconds = self.card.get("core_seconds", 0.0)
            made.gpu_seconds = self.card.get("gpu_seconds", 0.0)
        yield made

        keys = self.data["keys"] if self.data else []
        count = len(keys) or self.results.plan.count(self.model.dataset)
        rounds = [stage for stage in self.stages if stage.rule == "exact"]
        for stage in self.stages:
            row = StageCount(stage.rule, name, count)
            if stage.rule == "attack" and stage.pools:
                yield self._attacks(row, keys)
            elif stage.rule == "exact" and stage.label == rounds[0].label:
                yield self._brackets(row, keys, rounds)
            elif stage.rule == "cross_check":
                row.stage += f" {stage.label}"
                yield self._cross_checks(row, stage.label)
            elif stage.rule == "guard":
                row.planned *= len(stage.epsilons)
                yield self._verdicts(row, keys, stage)
            elif stage.rule == CHECKING:
                yield self._checks(row, keys)

    def _attacks(self, row: StageCount, keys: list[str]) -> StageCount:
        if not (self.ledger and self.data):
            return row
        recipes = {recipe for pool in self.data["pools"].values() for recipe in pool.values()}
        planned, unfinished, failed, left = set(keys), set(), set(), []
        for recipe in recipes:
            records = self.ledger.following("attack", recipe)
            row.charge(records)
            done = {key for record in records if not record.error for key in record.inputs}
            missing = planned - done
            errors = {e.inputs[0]: e for e in records if e.error}
            row.errors += [record for key, record in errors.items() if key in missing]
            failed |= missing & errors.keys()
            unfinished |= missing
            if done:
                each = sum(record.seconds for record in records) / len(done)
                left.append(each * len(missing - errors.keys()))
        row.done = sum(key not in unfinished for key in keys)
        row.failed = sum(key in failed for key in keys)
        row.seconds_left = sum(left) if left else None
        return row

    def _brackets(self, row: StageCount, keys: list[str], rounds: list[PlannedStage]) -> StageCount:
        if not self.ledger:
            return row
        recipe = solver_recipe(str(rounds[0].solver), rounds[0].schedule)
        owed = 0.0
        for bracket in filter(None, map(self.ledger.bracket, keys)):
            if bracket.settled:
                row.done += 1
            elif bracket.error:
                row.failed += 1
                row.errors.append(bracket.attempts[-1])
            else:
                row.open += 1
                owed += sum(seconds_owed(bracket.standing, recipe, r.time_limit) for r in rounds)
        row.charge([record for record in self.ledger.records("exact") if not record.cross_check])
        return _project(row, owed)

    def _cross_checks(self, row: StageCount, solver: str) -> StageCount:
        if not (self.ledger and self.data):
            return row
        for key in self.data["keys"]:
            if bracket := self.ledger.cross_check(key, solver):
                row.charge(bracket.attempts)
                row.done += bracket.settled
                row.open += bracket.status == "open"
                row.failed += bracket.status == "error"
                row.errors += bracket.attempts[-1:] if bracket.error else []
            elif (main := self.ledger.bracket(key)) and not main.settled:
                row.planned -= 1
        return _project(row, 0.0)

    def _verdicts(self, row: StageCount, keys: list[str], guard: PlannedStage) -> StageCount:
        if not self.ledger:
            return row
        owed, limit = 0.0, guard.time_limit
        for epsilon in guard.epsilons:
            recipes = self.guard_recipes(guard, epsilon)
            for recipe in recipes:
                row.charge(self.ledger.following("guard", recipe))
            for key, ruling in zip(keys, self.rulings(guard, epsilon), strict=True):
                if ruling and ruling.failure:
                    row.failed += 1
                    row.errors.append(ruling.failure)
                elif ruling and guard.mode == "exact" and ruling.verdict == "unknown":
                    row.open += 1
                    owed += self.ledger.guard_seconds_owed(key, epsilon, recipes[0], limit)
                elif ruling:
                    row.done += 1
        return _project(row, owed)

    def _checks(self, row: StageCount, keys: list[str]) -> StageCount:
        """An input is done once all its certificates so far are checked."""
        if not self.ledger:
            return row
        ledger, checks = self.ledger, defaultdict(list)
        for check in ledger.current_checks.values():
            checks[check.inputs[0]].append(check)
        row.charge(list(ledger.checks.values()))
        for key in keys:
            failures = [
                replace(check, error=check.error or f"a certificate was refused: {check.reason}")
                for check in checks[key]
                if check.result != PROVED
            ]
            proofs = ledger.certified().proofs(key)
            unchecked = any(certificate_name(c) not in ledger.checks for c in proofs)
            row.errors += failures
            row.failed += bool(failures)
            row.done += not (failures or unchecked) and ledger.certified().is_tried(key)
        return _project(row, 0.0)


def _project(row: StageCount, owed: float) -> StageCount:
    """Waiting inputs cost what the others did; open ones, all the time that they are owed."""
    if tried := row.planned - row.waiting:
        row.seconds_left = row.waiting * row.core_seconds / tried + owed
    return row


def survey(results: Results, *, inspect: bool = False) -> Iterator[ModelView]:
    """One model at a time, so that memory holds one model's records.

    `inspect` reads every witness, to leave out those that are damaged.
    """
    cards = {name: results.data_card(name) for name in results.plan.datasets.values()}
    load = cache(Samples.load)  # a dataset's models share one copy
    for model in results.plan.models:
        card, data, ledger, samples = results.model_card(model), cards[model.dataset], None, None
        if card and data:
            samples = load(results.data_file(model.dataset, ".npz")) if inspect else None
            ledger = Ledger(results.store(card, data), samples=samples)
            ledger.report_damage()
        yield ModelView(results, model, card, data, ledger, samples)


def floor_counts(results: Results) -> Iterator[StageCount]:
    """For each curve, its jobs and their cost, with that of its networks' verdicts."""
    for curve, done in floor_progress(results.folder, results.plan.config.floor).items():
        row = StageCount("floor", curve, len(done), sum(done))
        row.core_seconds, row.gpu_seconds = results.floor_seconds(curve)
        for store in floor_stores(results.folder, curve):
            row.charge([each for stage in STAGES for each in Ledger(store).records(stage)])
        row.errors = [record for record in row.records if record.error]
        yield row
