"""A config worked out into models and shards, and where a run keeps its files.

The plan is saved when a run starts. Jobs read that copy, so editing the config disturbs no run.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from standoff.attacks.pools import Pool, load_pool
from standoff.data.atomic import write_atomically
from standoff.data.scale import is_statistic, read_scale
from standoff.errors import StandoffError
from standoff.models.files import digest_model_files, is_factory, is_onnx, is_pretrained
from standoff.models.importing import refuse_named_code, trust_code
from standoff.question.domain import UNIT_BOX, Domain
from standoff.question.metric import Metric
from standoff.question.question import Question
from standoff.run.store.files import absolute_spec, digest
from standoff.run.store.folder import Store
from standoff.run.store.recipes import attack_recipes, solver_recipe
from standoff.run.study.config import BUILT_IN_DATA, Config
from standoff.run.study.contents import data_key
from standoff.run.study.stages import PlannedStage, plan_stages
from standoff.training.settings import METHODS, TRAINING_VERSION, Method

FORMAT = 1
GIVEN = "given"
_PLAN = "plan.json"
_ARCHITECTURES = ("a", "b", "c", "cnn", "cnn-wide", "resnet18")
_PACKAGES = ("standoff", "torch", "numba", "numpy", "highspy", "foolbox", "ray", "snakemake")
_MOST_INPUTS = 2_000_000
_RELEASE_1_SHARD_SIZE = 100

Card = dict[str, Any]


def slug(name: str) -> str:
    """A name that is safe in a path, a shell and a wildcard, and still its own."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name).lstrip("-")[:60]
    return name if safe == name != "" else f"{safe}_{digest(name)[:6]}"


def is_results_folder(path: Path) -> bool:
    return (path / _PLAN).is_file()


class PlannedModel(BaseModel):
    name: str
    dataset: str
    architecture: str
    training: str
    spec: str | None = None  # the model to load; None where it is trained
    weights: str | None = None
    options: dict[str, Any] = {}  # those of `load_model`
    factory: str | None = None  # a user's architecture
    trainer: str | None = None  # a user's training function
    seed: int | None = None  # of its training, where the grid has seeds of its own
    key: str = ""  # changes with whatever may change the model or its accuracy

    @property
    def slug(self) -> str:
        return slug(self.name)

    @property
    def method(self) -> Method:
        return next(method for method in METHODS if method == self.training)


class Plan(BaseModel):
    format: int
    config: Config
    workdir: str
    models: list[PlannedModel]
    indices: dict[str, list[int]]  # of the datasets whose inputs are named
    stamps: dict[str, str]  # of the files that the config names
    keyed_by_content: bool = False  # release 1 stamped a file by its size and time
    versions: dict[str, str] = {}  # of the packages that the run started with
    shard_sizes: dict[str, int] = {}  # by `stage.key`, where the config has no `shard_size`

    @cached_property
    def by_slug(self) -> dict[str, PlannedModel]:
        return {model.slug: model for model in self.models}

    @cached_property
    def datasets(self) -> dict[str, str]:
        """The names of the datasets that models use, by slug."""
        return {slug(model.dataset): model.dataset for model in self.models}

    def count(self, dataset: str) -> int:
        if dataset in self.indices:
            return len(self.indices[dataset])
        return self.config.dataset(dataset).samples or self.config.samples

    def shard_size(self, model: PlannedModel, stage: PlannedStage) -> int:
        sized = self.shard_sizes.get(stage.key(model.slug), _RELEASE_1_SHARD_SIZE)
        return self.config.shard_size or sized

    def shards(self, model: PlannedModel, stage: PlannedStage, meeting: str = "") -> list[str]:
        """Ranges of places in the dataset's list of inputs: all, or those that meet a range."""
        count, size = self.count(model.dataset), self.shard_size(model, stage)
        first, stop = map(int, meeting.split("-")) if meeting else (0, count)
        starts = range(first - first % size, stop, size)
        return [f"{start}-{min(start + size, count)}" for start in starts]

    def markers(self, model: PlannedModel, stage: PlannedStage, meeting: str = "") -> list[str]:
        return [stage.marker(model.slug, shard) for shard in self.shards(model, stage, meeting)]

    def pools(self, dataset: str, shape: tuple[int, ...] | None = None) -> list[Pool]:
        return [load_pool(name, dataset=dataset, shape=shape) for name in self.config.pools]

    def recipes(self, dataset: str, shape: tuple[int, ...] | None = None) -> Card:
        """The fingerprint of each attack, by pool and name."""
        seed = self.config.seed
        return {pool.name: attack_recipes(pool, seed) for pool in self.pools(dataset, shape)}

    def stages(self, model: PlannedModel, *, solvable: bool = True) -> list[PlannedStage]:
        return plan_stages(self.config, model.dataset, solvable=solvable)

    def solvers(self) -> list[str]:
        """Those that the run needs."""
        solvers = (stage.solver for model in self.models for stage in self.stages(model))
        return list(dict.fromkeys(filter(None, solvers)))

    def trust_own_code(self) -> None:
        """In this process and its workers, let files name the factories that the config names."""
        if self.config.no_code:
            refuse_named_code()
        for spec in {model.spec or model.factory for model in self.models}:
            if spec and is_factory(spec):
                trust_code(spec)

    def data_sources(self, dataset: str) -> list[object]:
        entry = self.config.dataset(dataset)
        return [entry.source, entry.train, entry.domain, entry.label_column]

    def data_key(self, dataset: str) -> str:
        *sources, column = self.data_sources(dataset)
        entry = self.config.dataset(dataset)
        more = entry.model_dump(
            include={"ignore_columns", "decimal", "resize"}, exclude_defaults=True
        )
        stamps = [self.stamps.get(str(source), source) for source in sources]
        return digest(stamps, [column, more] if more else column)

    def reader(self, dataset: str) -> PlannedModel | None:
        """The model whose file may say how a dataset is read: its columns, classes and crop."""
        if self.config.dataset(dataset).source in BUILT_IN_DATA:
            return None
        given = (each for each in self.models if each.dataset == dataset and each.training == GIVEN)
        files = (each for each in given if is_onnx(str(each.spec)) or is_pretrained(str(each.spec)))
        return next(files, None)

    def samples_key(self, dataset: str, shape: tuple[int, ...]) -> str:
        """Of all that a dataset's card is made from."""
        config = self.config
        chosen = (self.count(dataset), self.indices.get(dataset), config.dataset(dataset).skip)
        attacks = (self.recipes(dataset, shape), self.guard_attacks(dataset, shape))
        reference = (self.stamps.get(str(config.ug100)), bool(config.weights))
        read_by, asked = self._read_by(dataset), filter(None, [self.question_key(dataset)])
        return digest(self.data_key(dataset), chosen, attacks, reference, *read_by, *asked)

    def _read_by(self, dataset: str) -> list[object]:
        reader = self.reader(dataset)
        return [self.stamps.get(f"model:{reader.name}"), reader.options] if reader else []

    def question_key(self, dataset: str) -> str | None:
        """None for plain L∞ to any class, which is all that release 1 asked."""
        scale = self.config.dataset(dataset).scale
        asked = (self.config.norm, self.stamps.get(f"scale:{dataset}", scale), self.config.target)
        return None if asked == ("linf", None, None) else digest(asked)

    def guard_attacks(self, dataset: str, shape: tuple[int, ...]) -> dict[str, str]:
        pool = load_pool(self.config.guard.pool, dataset=dataset, shape=shape)
        return attack_recipes(pool, self.config.seed)

    def floor_keys(self) -> dict[str, str]:
        """By output. A floor job's own settings are in the output's name."""
        return {
            output: digest(dataset and self.data_key(dataset), self.config.seed)
            for output, dataset in self.config.floor.outputs().items()
        }

    def marker_keys(self) -> dict[str, str]:
        """What the marker of each job without a card must hold."""
        jobs, study = self.config.jobs, self.config.model_dump(exclude={"jobs", "results"})
        return {
            "done/check/cpu": digest(self.solvers(), list(self.datasets)),
            "done/check/gpu": digest(jobs.gpu_partition, jobs.gpu_type),
            "done/compile": solver_recipe("native", None),
            "done/report": digest(study, self.stamps),
        }

    def training_seed(self, model: PlannedModel) -> int:
        return self.config.seed if model.seed is None else model.seed

    def training_recipe(self, model: PlannedModel) -> object:
        seed = self.training_seed(model)
        if model.trainer:
            return [model.training, self.stamps[f"trainer:{model.trainer}"], seed]
        settings = self.config.training_settings(model.dataset, model.method)
        return [TRAINING_VERSION, model.method, settings.for_method(model.method), seed]

    def training_radius(self, model: PlannedModel) -> float | None:
        if model.spec or model.trainer or model.training not in ("adversarial", "relu"):
            return None
        settings = self.config.training_settings(model.dataset, model.method)
        scaled = self.config.dataset(model.dataset).scale is not None
        return settings.epsilon if settings.norm == self.config.norm and not scaled else None

    def key_of(self, model: PlannedModel) -> str:
        factory = model.factory and absolute_spec(model.factory)  # as the trained file names it
        files = [self.stamps.get(f"model:{model.name}"), factory]
        limit = self.config.dataset(model.dataset).train_limit
        recipe = None if model.spec else [self.training_recipe(model), limit]
        # Another version may read the same files in another way.
        made_from = (files, self.data_key(model.dataset), recipe, self.versions.get("standoff"))
        unused = {
            name for name in ("trainer", "seed", "options") if getattr(model, name) in (None, {})
        }
        # Where another model says how the data is read, this one must be checked against it anew.
        read_by = [] if self.reader(model.dataset) is model else self._read_by(model.dataset)
        return digest(model.model_dump(exclude={"key", *unused}), made_from, *read_by)


class Results:
    """A results folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def plan(self) -> Plan:
        if not is_results_folder(self.folder):
            raise StandoffError(f"{self.folder} is not a results folder: it has no {_PLAN}")
        saved = json.loads((self.folder / _PLAN).read_bytes())
        if saved["format"] > FORMAT:
            raise StandoffError(f"{self.folder} was written by a newer version of standoff")
        return Plan.model_validate(saved)

    def save_plan(self, plan: Plan) -> None:
        # Pydantic's own JSON would lose an infinite end of a domain.
        write_atomically(
            self.folder / _PLAN, json.dumps(plan.model_dump(exclude_unset=True)).encode()
        )

    def data_file(self, dataset: str, suffix: str = ".json") -> Path:
        return self.folder / "data" / f"{slug(dataset)}{suffix}"

    def data_card(self, dataset: str) -> Card | None:
        """None until it is made for the plan's question, so that no result is named wrongly."""
        card = read_card(self.data_file(dataset))
        return card if card and card.get("question") == self.plan.question_key(dataset) else None

    def model_file(self, model: PlannedModel, suffix: str = ".json") -> Path:
        return self.folder / "models" / f"{model.slug}{suffix}"

    def model_card(self, model: PlannedModel) -> Card | None:
        """None until the model that the plan now asks for has been made."""
        card = read_card(self.model_file(model))
        return card if card and card["key"] == model.key else None

    def floor_card(self, output: str) -> Path:
        name = output.removeprefix("floor/").replace("/", "-")
        return (self.folder / "floor" / name).with_suffix(".json")

    def floor_seconds(self, curve: str) -> tuple[float, float]:
        """The core-seconds and GPU-seconds of a curve's finished jobs, but for their verdicts."""
        jobs = self.plan.config.floor.jobs().items()
        cards = [read_card(self.floor_card(out)) or {} for out, job in jobs if job.name == curve]
        cores, gpus = (
            sum(c.get(f"{kind}_seconds", 0.0) for c in cards) for kind in ("core", "gpu")
        )
        return cores, gpus

    def store(self, model: Card, data: Card) -> Store:
        asked = question_of(data)
        root = self.folder / "store"
        return Store.of(root, model["fingerprint"], data["domain"], asked.metric, asked.target)


def question_of(data: Card, domain: Domain = UNIT_BOX) -> Question:
    """What is asked of the inputs that a dataset's card lists."""
    scale = tuple(data["scale"]) if data.get("scale") else None
    return Question(domain, Metric(data.get("norm", "linf"), scale), data.get("target"))


def write_card(path: Path, card: Card) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **card}).encode())


def read_card(path: Path) -> Card | None:
    """None while its job has not finished, or if it is damaged: the job then runs again."""
    try:
        card: Card = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return card


def make_plan(config: Config) -> Plan:
    models = [*_grid_models(config), *_given_models(config)]
    for name, count in Counter(model.name for model in models).items():
        if count > 1:
            raise StandoffError(f"config: two models are named {name!r}")
    curves = config.floor.curves.values()
    if not models and config.floor == type(config.floor)():
        raise StandoffError("config: there is nothing to do; add `grid`, `models` or `floor`")

    stamps, indices = {}, {}
    used = {model.dataset for model in models}
    for name in sorted(used | {curve.dataset for curve in curves} | config.datasets.keys()):
        entry = config.dataset(name)
        for source in filter(None, (entry.source, entry.train)):
            if source not in BUILT_IN_DATA or Path(source).exists():
                stamps[source] = data_key(source, name)
        if isinstance(entry.domain, str) and Path(entry.domain).is_file():
            stamps[entry.domain] = data_key(entry.domain, name)
        if name in used and isinstance(entry.scale, str) and not is_statistic(entry.scale):
            stamps[f"scale:{name}"] = digest(read_scale(entry.scale))
        if name in used and (chosen := _named_indices(config, name)):
            indices[name] = chosen
    for model in models:
        try:
            if spec := model.spec or model.factory:
                stamps[f"model:{model.name}"] = digest_model_files(spec, model.weights)
            if model.trainer:
                stamps[f"trainer:{model.trainer}"] = digest_model_files(model.trainer)
        except StandoffError as error:
            raise StandoffError(f"config: model {model.name!r}: {error}") from None
    if config.ug100 and config.weights:
        stamps[config.ug100] = _reference_key(Path(config.ug100))

    plan = Plan(
        format=FORMAT,
        config=config,
        workdir=str(Path.cwd()),
        models=models,
        indices=indices,
        stamps=stamps,
        keyed_by_content=True,
        versions={name: metadata.version(name) for name in _PACKAGES},
    )
    for model in plan.models:
        model.key = plan.key_of(model)
    names = [pool.name for pool in plan.pools("mnist")]
    for stage in (each for model in models[:1] for each in plan.stages(model) if not each.solver):
        for pool in stage.pools:
            load_pool(pool, dataset="mnist").require(config.norm)
    if len(set(names)) < len(names):
        raise StandoffError(f"config: pools need different names, not {', '.join(names)}")
    return plan


def _grid_models(config: Config) -> Iterator[PlannedModel]:
    seeds: list[int | None] = [*(config.grid.seeds or ())] or [None]
    for dataset in config.grid_datasets:
        for entry in config.grid.architectures:
            factory = entry if ":" in entry else None
            architecture = entry.rpartition(":")[2] if factory else entry.lower()
            if not factory and architecture not in _ARCHITECTURES:
                known = ", ".join(_ARCHITECTURES)
                raise StandoffError(
                    f"config: architecture {entry!r} is none of {known}, file:factory"
                )
            for given, seed in product(config.grid.trainings, seeds):
                network, training, spec = f"{dataset}-{architecture}", given.split(":")[-1], None
                variant = training if seed is None else f"{training}-seed{seed}"
                if config.weights:
                    spec = _find_weights(Path(config.weights), network, variant)
                yield PlannedModel(
                    name=f"{network}-{variant}",
                    dataset=dataset,
                    architecture=architecture,
                    training=training,
                    spec=spec,
                    factory=factory,
                    trainer=given if ":" in given and not spec else None,
                    seed=seed,
                )


def _given_models(config: Config) -> Iterator[PlannedModel]:
    for name, given in config.models.items():
        yield PlannedModel(
            name=name,
            dataset=given.dataset or next(iter(config.datasets)),
            architecture=name,
            training=GIVEN,
            spec=given.model,
            weights=given.weights,
            options=given.model_dump(include={"mean", "std", "logits"}, exclude_none=True),
        )


def _find_weights(folder: Path, network: str, training: str) -> str:
    """A model that standoff saved, or one in the layout of the paper's authors."""
    theirs = f"{'relu/relu-pruned' if training == 'relu' else training}/{network}.pth"
    ours = slug(f"{network}-{training}")
    names = (f"{ours}.safetensors", f"{ours}.onnx", theirs)
    for inner in ("", "classifiers", "trained-models/classifiers"):
        for name in names:
            if (folder / inner / name).is_file():
                return str(folder / inner / name)
    raise StandoffError(f"config: weights: {folder} holds neither {names[0]} nor {theirs}")


def _named_indices(config: Config, dataset: str) -> list[int] | None:
    text = config.dataset(dataset).indices
    if text is not None:
        from standoff.data.selection import parse_indices

        chosen = parse_indices(text, _MOST_INPUTS)
        if chosen.max() == _MOST_INPUTS - 1:
            raise StandoffError(f"config: datasets.{dataset}.indices needs an end, as in 250:275")
        return list(map(int, chosen))
    if config.ug100:
        from standoff.analysis.ug100 import read_brackets

        brackets = read_brackets(Path(config.ug100))
        return sorted(set(brackets["index"][brackets["model"].str.startswith(f"{dataset}-")]))
    return None


def _reference_key(ug100: Path) -> str:
    from standoff.analysis.ug100 import read_brackets

    return digest(read_brackets(ug100).to_csv())
