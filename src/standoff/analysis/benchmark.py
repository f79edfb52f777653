"""The folder that `standoff export` writes: a study that needs nothing of the run that made it."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from standoff.analysis.benchmark_examples import ExampleFiles, damaged, write_arrays, write_examples
from standoff.analysis.evidence import Evidence, grouped
from standoff.analysis.spreadsheet import as_csv
from standoff.analysis.study import TABLES, Examples, Parts, Study
from standoff.analysis.writing import file_stem
from standoff.data.arrays import read_arrays
from standoff.data.atomic import write_atomically, writing_atomically
from standoff.errors import StandoffError

MANIFEST = "benchmark.json"
FORMAT, SLIM_FORMAT = 1, 2
PARTS = (MANIFEST, "README.md", "distances.csv", "tables", "floor", "models", "inputs", "witnesses")
_OWN = ["label", "prediction", "lower", "upper", "status", "seconds"]
_DESCRIPTION = (
    *("title", "reference_name", "config", "versions", "norm", "scale", "target", "epsilons"),
)
_TRACE = ["model", "index", "pool", "attack"]
_TRACE_SCHEMA = pa.schema(
    {name: pa.int64() if name == "index" else pa.string() for name in _TRACE}
    | {"calls": pa.float64(), "distance": pa.float64()}
)
_ROWS = 250_000  # read or written at a time
_README = """\
# A benchmark of distances to the decision boundary

They are in {metric}.

| Path | Content |
|---|---|
| `distances.csv` | a row for each model and input: its bracket (`lower`, `upper`, `status`), the solver's `seconds`, and a column `POOL/ATTACK` for each attack's distance (empty: none found) |
| `models/*.onnx` | the networks; `benchmark.json` says which file is which model |
| `inputs/*.npz` | each model's inputs: `index`, `x`, labels `y`, the domain's `low` and `high`, and any `scale` that a change is divided by |
| `witnesses/*.npz` | the nearest known adversarial examples: `index` and `x` |
| `tables/` | every result, as Parquet |

`standoff tables FOLDER -o DIR` makes the tables and the report from this folder.
`standoff score FOLDER EXAMPLES.npz --model NAME` scores your own adversarial examples against it.
"""  # noqa: E501
_SLIM_README = """\
# A benchmark of distances to the decision boundary

They are in {metric}. The inputs are left out: their datasets have them.

| Path | Content |
|---|---|
| `models/*.onnx` | the networks; `benchmark.json` says which file is which model |
| `inputs/*.npz` | each model's `index` into its test set, labels `y`, the domain, and a checksum of the inputs |
| `tables/` | the results, as Parquet; `brackets.parquet` has each input's `lower`, `upper` and `status` |

`standoff export FOLDER -o DIR` gives a copy with the inputs and with `distances.csv`.
`standoff tables FOLDER -o DIR` makes the tables and the report from this folder.
`standoff score FOLDER EXAMPLES.npz --model NAME` scores your own adversarial examples against it.
"""  # noqa: E501


def file_stems(study: Study) -> dict[str, str]:
    """What each model's files are called."""
    stems: dict[str, str] = {}
    for name in study.models["model"]:
        stems[name] = file_stem(name, stems.values())
    return stems


def network_file(study: Study, folder: Path, model: str) -> Path:
    return folder / "models" / f"{file_stems(study)[model]}.onnx"


def write_benchmark(study: Study, folder: Path) -> None:
    """Everything but the networks."""
    write_tables(study, folder)
    for model in study.examples:
        write_model_examples(study, folder, model, study.examples[model])


def write_tables(study: Study, folder: Path, *, slim: bool = False) -> None:
    """Everything but the networks and their examples."""
    for name in TABLES:
        table = _slimmed(getattr(study, name)) if slim else getattr(study, name)
        _write_table(table, folder / "tables" / f"{name}.parquet")
    if not slim:
        _write_traces(study, folder / "tables" / "traces.parquet")
        _write_distances(Evidence(study), folder / "distances.csv")
    for name, table in study.floor.items():
        write_atomically(folder / "floor" / f"{name}.parquet", table.to_parquet())
    if study.floor_arrays:
        numbered = {str(place): array for place, array in enumerate(study.floor_arrays.values())}
        write_arrays(folder / "floor" / "arrays.npz", numbered)
    readme = (_SLIM_README if slim else _README).format(metric=study.metric_name)
    write_atomically(folder / "README.md", readme.encode())
    manifest = {"format": SLIM_FORMAT if slim else FORMAT, "files": file_stems(study)}
    manifest |= {"floor_arrays": list(study.floor_arrays)}
    manifest |= {key: getattr(study, key) for key in _DESCRIPTION}
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())


def _slimmed(table: pd.DataFrame) -> pd.DataFrame:
    """Times to a tenth of a millisecond, and only the file names of refused certificates."""
    table = table.round({name: 4 for name in table.columns if "seconds" in name})
    if "file" in table:
        table["file"] = table["file"].where(table["result"] != "proved")
    return table


def _write_table(table: pd.DataFrame, path: Path) -> None:
    """In parts, since Arrow copies what it writes."""
    schema = pa.Schema.from_pandas(table, preserve_index=False)
    with writing_atomically(path) as file, pq.ParquetWriter(file, schema, compression="zstd") as to:
        for start in range(0, len(table), _ROWS):
            to.write_table(pa.Table.from_pandas(table[start : start + _ROWS], schema, False))


def read_benchmark(folder: Path, data: Sequence[str] | None = None) -> Study:
    """A slim export has examples only with `data`: copies of its datasets, or none to download."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] not in (FORMAT, SLIM_FORMAT):
            raise StandoffError(
                f"{folder} is an export of format {manifest['format']}, and this version of "
                f"standoff reads formats {FORMAT} and {SLIM_FORMAT}"
            )
        tables: dict[str, Any] = {name: _read_table(folder, name) for name in TABLES}
        if whole := manifest["format"] == FORMAT:
            traces = pq.ParquetFile(folder / "tables" / "traces.parquet")
            tables["traces"] = Parts(partial(_read_traces, traces))
        described = {key: manifest[key] for key in _DESCRIPTION if key in manifest}
        study = Study(**tables, **described)
        study.floor = {
            path.stem: pd.read_parquet(path) for path in sorted(folder.glob("floor/*.parquet"))
        }
        if names := manifest["floor_arrays"]:
            arrays = read_arrays(folder / "floor" / "arrays.npz")
            study.floor_arrays = dict(zip(names, arrays.values(), strict=True))
        if whole or data is not None:
            datasets = dict(zip(study.models["model"], study.models["dataset"], strict=True))
            study.examples = ExampleFiles(folder, file_stems(study), datasets, data or ())
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise damaged(folder, error) from None
    return study


def _read_table(folder: Path, name: str) -> pd.DataFrame:
    names = ["model", "pool", "attack"] if name == "attacks" else None
    path = folder / "tables" / f"{name}.parquet"
    if name in ("input_floors", "certificates") and not path.exists():  # release 1 had neither
        return pd.DataFrame()
    return pd.read_parquet(path, read_dictionary=names)


def _write_traces(study: Study, path: Path) -> None:
    """Each trace's rows stand together, which is how a reader finds where it ends."""
    with pq.ParquetWriter(path, _TRACE_SCHEMA) as writer:
        for part in study.trace_parts():
            rows = part.sort_values(["model", "pool", "attack", "index"], kind="stable")
            table = pa.Table.from_pandas(rows, preserve_index=False)
            writer.write_table(table.cast(_TRACE_SCHEMA))


def _read_traces(file: pq.ParquetFile) -> Iterator[pd.DataFrame]:
    held = pd.DataFrame()
    for batch in file.iter_batches(_ROWS, columns=_TRACE_SCHEMA.names):
        rows = pd.concat([held, batch.to_pandas()]) if len(held) else batch.to_pandas()
        unfinished = (rows[_TRACE] == rows[_TRACE].iloc[-1]).all(axis="columns")
        held = rows[unfinished]
        yield rows[~unfinished]
    yield held


def write_model_examples(
    study: Study, folder: Path, model: str, examples: Examples, *, slim: bool = False
) -> None:
    known = study.inputs[study.inputs["model"] == model].set_index("index")["label"]
    labels = known.reindex(examples.index).fillna(-1).to_numpy(np.int64)
    write_examples(folder, file_stems(study)[model], examples, labels, slim=slim)


def _write_distances(evidence: Evidence, path: Path) -> None:
    """Model by model, all with the same columns."""
    comparisons = grouped(evidence.comparisons, lambda each: each.model.name)
    attacks = [f"{each.pool}/{name}" for each in evidence.comparisons for name in each.distances]
    columns = ["model", *evidence.keys, "index", *_OWN, *dict.fromkeys(attacks)]
    question = evidence.study.question_columns
    with writing_atomically(path) as file:
        file.write(as_csv(pd.DataFrame(columns=[*columns, *question])))
        for model in evidence.models:
            found = [c.distances.add_prefix(f"{c.pool}/") for c in comparisons.get(model.name, [])]
            table = pd.concat([model.inputs[_OWN], *found], axis="columns").rename_axis("index")
            table = table.reset_index().astype({"label": "Int64", "prediction": "Int64"})
            table = table.assign(model=model.name, **model.keys).reindex(columns=columns)
            file.write(as_csv(table.assign(**question), header=False))
