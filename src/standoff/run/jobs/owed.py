"""The jobs that a results folder still needs, by what it holds and not by what Snakemake recalls.

Nothing here writes a file, or loads torch or Ray: it is part of every dry run.
"""

from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from standoff.errors import StandoffError
from standoff.question.metric import Metric
from standoff.question.question import Question
from standoff.run.stages.tasks import ModelFile, Samples
from standoff.run.store.files import absolute_spec, digest
from standoff.run.store.folder import Store
from standoff.run.store.ledger import Ledger
from standoff.run.store.seals import is_damaged
from standoff.run.study.contents import content_key, data_files
from standoff.run.study.plan import (
    Card,
    Plan,
    PlannedModel,
    Results,
    is_results_folder,
    question_of,
    read_card,
    slug,
)
from standoff.run.study.stages import floor_stages


def owed_outputs(plan: Plan) -> Iterator[str]:
    """Within the results folder."""
    results = Results(Path(plan.config.results))
    for marker, key in plan.marker_keys().items():
        path = results.folder / marker
        if not path.exists() or path.read_bytes().strip() != key.encode():
            yield marker
    chosen = {name: _chosen(plan, results, name) for name in plan.datasets.values()}
    yield from (f"data/{slug(name)}.json" for name in chosen if not chosen[name])
    for model in plan.models:
        card, data = results.model_card(model), chosen[model.dataset]
        if not (card and _is_current(results, model, card)):
            yield f"models/{model.slug}.json"
        elif data:
            yield from _unfinished_shards(plan, results, model, card, *data)
            continue
        for stage in plan.stages(model):
            yield from plan.markers(model, stage)
    inherited = inherited_floor(plan, results)
    for output, key in plan.floor_keys().items():
        card = read_card(results.floor_card(output))
        current = card and card["key"] == key and not _lacks_verdicts(plan, results, card)
        if not ((current or output in inherited) and (results.folder / output).exists()):
            yield output


def _chosen(plan: Plan, results: Results, dataset: str) -> tuple[Card, Samples] | None:
    """None unless they are whole, and the inputs that the plan asks for."""
    card = read_card(results.data_file(dataset))
    if not card or card.get("key") != plan.samples_key(dataset, tuple(card["shape"])):
        return None
    try:
        return card, Samples.load(results.data_file(dataset, ".npz"))
    except (OSError, ValueError, EOFError, BadZipFile):
        return None


def _is_current(results: Results, model: PlannedModel, card: Card) -> bool:
    if not (model.spec or results.model_file(model, ".safetensors").exists()):
        return False
    if "saved" in card and (
        is_damaged(saved := results.folder / card["saved"]) or not saved.exists()
    ):
        return False
    named = [path and absolute_spec(path) for path in (model.spec, model.weights)]
    moved = named != [card.get("spec"), card.get("weights")]
    return not moved and all(content_key(Path(path)) == key for path, key in card["files"].items())


def _unfinished_shards(
    plan: Plan, results: Results, model: PlannedModel, card: Card, data: Card, samples: Samples
) -> set[str]:
    ledger = Ledger(results.store(card, data), samples=samples)
    file = ModelFile.of_card(results.folder, card, data)
    question = question_of(data, samples.domain)
    keys, owed = samples.keys.tolist(), set[str]()
    for stage in plan.stages(model, solvable=not card["unsolvable"]):
        markers, size = plan.markers(model, stage), plan.shard_size(model, stage)
        for marker, shard in zip(markers, plan.shards(model, stage), strict=True):
            follows = stage.after and owed.intersection(plan.markers(model, stage.after, shard))
            if follows or not (results.folder / marker).exists():
                owed.add(marker)
        if rows := [row for row in range(len(keys)) if markers[row // size] not in owed]:
            tasks = stage.build(file, samples, question).tasks(ledger, samples[rows].distinct())
            left = {key for task in tasks for key in task.samples.keys.tolist()}
            owed |= {markers[row // size] for row in rows if keys[row] in left}
    return owed


def _lacks_verdicts(plan: Plan, results: Results, card: Card) -> bool:
    """Whether the store no longer holds all that a floor network's result was made from."""
    if not (search := card.get("search")):
        return False
    metric, shape = Metric(search.get("norm", "linf")), tuple(search["shape"])
    ledger = Ledger(Store(results.folder / search["store"], metric))
    stages = floor_stages(plan.config, search["budget"], search["seconds"])
    for stage, keys in zip(stages, search["keys"], strict=True):
        # What is owed depends on the inputs' keys alone, so blanks stand in for their values.
        rows, blank = np.arange(len(keys)), np.zeros(shape, np.float32)
        x = np.broadcast_to(blank, (len(keys), *shape))
        points = Samples(rows, x, rows, np.array(keys, np.str_), blank, blank + 1)
        built = stage.build(ModelFile("", None, shape), points, Question(metric=metric))
        if built.tasks(ledger, points):
            return True
    return False


def inherited_floor(plan: Plan, results: Results) -> list[str]:
    """Release 1's floor results that still stand.

    They have no cards. All that was kept of their data is the size and time of its file.
    """
    cardless = [
        output
        for output in plan.floor_keys()
        if (results.folder / output).exists() and not results.floor_card(output).exists()
    ]
    try:
        old = results.plan if cardless and is_results_folder(results.folder) else None
    except (StandoffError, ValueError):
        return []
    if old is None or old.keyed_by_content or old.config.seed != plan.config.seed:
        return []

    def stands(output: str) -> bool:
        if (dataset := plan.config.floor.outputs()[output]) is None:
            return True
        made = (results.folder / output).stat().st_mtime
        sources = plan.data_sources(dataset)
        for source in filter(plan.stamps.__contains__, map(str, sources[:3])):
            named, *beside = data_files(source)
            files = sorted(filter(Path.is_file, named.rglob("*"))) if named.is_dir() else [named]
            stamp = digest([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
            newer = any(file.stat().st_mtime > made for file in files + beside)
            if newer or stamp != old.stamps.get(source):
                return False
        return sources == old.data_sources(dataset)

    return list(filter(stands, cardless))
