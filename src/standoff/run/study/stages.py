"""The stages that a config asks for. A new stage, or a new key that steers one, goes here."""

from dataclasses import dataclass, replace

from standoff.attacks.pools import load_pool
from standoff.exact.milp.schedule import Schedule
from standoff.guard.modes import Mode
from standoff.question.question import Question
from standoff.run.stages.attacking import AttackStage, task_size
from standoff.run.stages.checking import CheckingStage
from standoff.run.stages.guarding import GuardStage
from standoff.run.stages.solving import ExactStage
from standoff.run.stages.tasks import ModelFile, Samples, Stage
from standoff.run.store.folder import CHECKING
from standoff.run.study.config import Config


@dataclass(frozen=True)
class PlannedStage:
    """A stage as far as the config decides it. No file is read before it is built."""

    config: Config
    dataset: str
    rule: str
    label: str = ""  # tells the stages of one rule apart
    after: "PlannedStage | None" = None  # the stage whose results it starts from
    solver: str | None = None  # None if it only attacks
    schedule: Schedule | None = None
    time_limit: float = 0.0
    pools: tuple[str, ...] = ()
    mode: Mode = "exact"
    epsilons: tuple[float, ...] = ()
    certify: bool = False

    def key(self, model: str) -> str:
        return f"{self.rule}/{model}/{self.label}"

    def marker(self, model: str, shard: str) -> str:
        """The file in the results folder that tells Snakemake of a finished job."""
        return f"done/{self.rule}/{model}/{shard}" + (self.label and f".{self.label}")

    def build(
        self, file: ModelFile, samples: Samples, question: Question, *, gpu: bool = False
    ) -> Stage:
        seed = self.config.seed
        pools = [load_pool(name, dataset=self.dataset, shape=samples.shape) for name in self.pools]
        if self.rule == "attack":
            most = self.config.jobs.batch_size
            size = most or task_size(samples.shape, gpu=gpu)
            return AttackStage(file, question, pools, size, seed, gpu, capacity=most)
        if self.rule == CHECKING:
            return CheckingStage(file, question)
        search = (self.time_limit, self.solver or "native", self.schedule)
        if self.rule == "guard":
            asked = (list(self.epsilons), self.mode, pools[0])
            return GuardStage(
                file, question, *asked, *search, seed=seed, gpu=gpu, certify=self.certify
            )
        again = self.rule == "cross_check"
        return ExactStage(
            file, question, *search, cross_check=again, only_settled=again, certify=self.certify
        )


def plan_stages(config: Config, dataset: str, *, solvable: bool) -> list[PlannedStage]:
    """In the order in which they run. A model that no solver can read is only attacked."""
    exact, guard = config.exact, config.guard
    attack = PlannedStage(config, dataset, "attack", pools=tuple(config.pools))

    def solving(rule: str, label: str, solver: str, seconds: float) -> PlannedStage:
        schedule = exact.schedule_for(solver)
        stage = PlannedStage(config, dataset, rule, label, stages[-1], solver, schedule, seconds)
        return replace(stage, certify=config.certificates and rule != "cross_check")

    stages = [attack]
    for limit in exact.time_limits if solvable else []:
        stages.append(solving("exact", f"{limit:.12g}s", exact.solver, limit))
    # These follow the last round, as a closed bracket is what they check, or answers them.
    last = [
        solving("cross_check", solver, solver, exact.cross_check_time_limit)
        for solver in exact.cross_check
        if solvable and exact.time_limits
    ]
    if config.epsilons:
        stage = solving("guard", "", exact.solver, guard.time_limit)
        stage = replace(stage, mode=guard.mode, pools=(guard.pool,), epsilons=(*config.epsilons,))
        if guard.mode == "attack" or not solvable:
            stage = replace(
                stage, mode="attack", after=None, solver=None, schedule=None, certify=False
            )
        last.append(stage)
    if proving := [stage for stage in stages + last if stage.certify]:
        # Naming the solver keeps the stage off the GPUs.
        last.append(PlannedStage(config, dataset, CHECKING, after=proving[-1], solver="native"))
    return stages + last


def floor_stages(config: Config, budget: float, seconds: float) -> list[PlannedStage]:
    """For a network beside a floor: a quick proof, and a search of what that leaves."""
    search = PlannedStage(
        config,
        "",
        "guard",
        solver="native",
        time_limit=seconds,
        pools=("fast",),
        epsilons=(budget,),
    )
    return [replace(search, mode="bound"), search]
