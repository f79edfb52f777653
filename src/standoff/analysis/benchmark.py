"""The folder that `standoff export` writes: a study that needs nothing of the run that made it."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib import format as npy

from standoff.analysis.evidence import Evidence, grouped
from standoff.analysis.spreadsheet import as_csv
from standoff.analysis.study import TABLES, Examples, Parts, Study
from standoff.analysis.writing import file_stem
from standoff.data.arrays import read_arrays
from standoff.data.atomic import write_atomically, writing_atomically
from standoff.errors import StandoffError

MANIFEST = "benchmark.json"
FORMAT = 1
_DESCRIPTION = (
    *("title", "reference_name", "config", "versions", "norm", "scale", "target", "epsilons"),
)
_TRACE = ["model", "index", "pool", "attack"]
_TRACE_SCHEMA = pa.schema(
    {name: pa.int64() if name == "index" else pa.string() for name in _TRACE}
    | {"calls": pa.float64(), "distance": pa.float64()}
)
_TRACE_ROWS = 250_000  # read at a time
_EXAMPLE_ROWS = 100  # written at a time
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
        write_examples(study, folder, model, study.examples[model])


def write_tables(study: Study, folder: Path) -> None:
    """Everything but the networks and their examples."""
    for name in TABLES:
        write_atomically(folder / "tables" / f"{name}.parquet", getattr(study, name).to_parquet())
    _write_traces(study, folder / "tables" / "traces.parquet")
    for name, table in study.floor.items():
        write_atomically(folder / "floor" / f"{name}.parquet", table.to_parquet())
    if study.floor_arrays:
        numbered = {str(place): array for place, array in enumerate(study.floor_arrays.values())}
        _write_arrays(folder / "floor" / "arrays.npz", numbered)
    with writing_atomically(folder / "distances.csv") as file:
        for place, table in enumerate(_distances(Evidence(study))):
            file.write(as_csv(table.assign(**study.question_columns), header=not place))
    write_atomically(folder / "README.md", _README.format(metric=study.metric_name).encode())
    stems = file_stems(study)
    manifest = {"format": FORMAT, "files": stems, "floor_arrays": list(study.floor_arrays)} | {
        key: getattr(study, key) for key in _DESCRIPTION
    }
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())


def read_benchmark(folder: Path) -> Study:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise StandoffError(
                f"{folder} is an export of format {manifest['format']}, and this version of "
                f"standoff reads format {FORMAT}"
            )
        tables: dict[str, Any] = {name: _read_table(folder, name) for name in TABLES}
        traces = Parts(partial(_read_traces, pq.ParquetFile(folder / "tables" / "traces.parquet")))
        described = {key: manifest[key] for key in _DESCRIPTION if key in manifest}
        study = Study(**tables, traces=traces, **described)
        study.floor = {
            path.stem: pd.read_parquet(path) for path in sorted(folder.glob("floor/*.parquet"))
        }
        if names := manifest["floor_arrays"]:
            arrays = read_arrays(folder / "floor" / "arrays.npz")
            study.floor_arrays = dict(zip(names, arrays.values(), strict=True))
        study.examples = _ExampleFiles(folder, file_stems(study))
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise _damaged(folder, error) from None
    return study


class _ExampleFiles(Mapping[str, Examples]):
    """Reads a model's examples when they are asked for, since all models' may not fit in memory."""

    def __init__(self, folder: Path, stems: dict[str, str]) -> None:
        self._folder = folder
        self._stems = {m: s for m, s in stems.items() if (folder / "inputs" / f"{s}.npz").exists()}

    def __getitem__(self, model: str) -> Examples:
        stem = self._stems[model]
        try:
            return _read_examples(self._folder, stem)
        except (KeyError, ValueError, OSError) as error:
            raise _damaged(self._folder, error) from None

    def __contains__(self, model: object) -> bool:
        return model in self._stems

    def __iter__(self) -> Iterator[str]:
        return iter(self._stems)

    def __len__(self) -> int:
        return len(self._stems)


def _damaged(folder: Path, error: Exception) -> StandoffError:
    return StandoffError(f"the export in {folder} is damaged: {error!r}")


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
    for batch in file.iter_batches(_TRACE_ROWS, columns=_TRACE_SCHEMA.names):
        rows = pd.concat([held, batch.to_pandas()]) if len(held) else batch.to_pandas()
        unfinished = (rows[_TRACE] == rows[_TRACE].iloc[-1]).all(axis="columns")
        held = rows[unfinished]
        yield rows[~unfinished]
    yield held


def _write_arrays(path: Path, arrays: dict[str, Any], rows: list[int] | None = None) -> None:
    """With `rows`, only those of each array, which are not copied: they may fill the memory."""
    with writing_atomically(path) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if rows is None:
                    npy.write_array(member, np.asarray(array), allow_pickle=False)
                    continue
                header = {"descr": array.dtype.str, "shape": (len(rows), *array.shape[1:])}
                npy.write_array_header_1_0(member, header | {"fortran_order": False})
                for start in range(0, len(rows), _EXAMPLE_ROWS):
                    member.write(array[rows[start : start + _EXAMPLE_ROWS]].tobytes())


def write_examples(study: Study, folder: Path, model: str, examples: Examples) -> None:
    known = study.inputs[study.inputs["model"] == model].set_index("index")["label"]
    labels = known.reindex(examples.index).fillna(-1).to_numpy(np.int64)
    stem = file_stems(study)[model]
    inputs = {"index": examples.index, "x": examples.x, "y": labels}
    inputs |= {"scale": np.reshape(examples.scale, examples.x.shape[1:])} if examples.scale else {}
    _write_arrays(
        folder / "inputs" / f"{stem}.npz", inputs | {"low": examples.low, "high": examples.high}
    )
    found = [row for row, witness in enumerate(examples.witness) if np.isfinite(witness).all()]
    witnesses = {"index": examples.index, "x": examples.witness}
    if examples.witness_class is not None:
        witnesses["prediction"] = examples.witness_class
    _write_arrays(folder / "witnesses" / f"{stem}.npz", witnesses, found)


def _read_examples(folder: Path, stem: str) -> Examples:
    inputs, found = (read_arrays(folder / kind / f"{stem}.npz") for kind in ("inputs", "witnesses"))
    rows = pd.Index(inputs["index"]).get_indexer(pd.Index(found["index"]))
    witness, classes = np.full_like(inputs["x"], np.nan), np.full(len(inputs["x"]), -1)
    witness[rows], classes[rows] = found["x"], found.get("prediction", -1)
    scale = tuple(inputs["scale"].ravel().tolist()) if "scale" in inputs else None
    place = (inputs["low"], inputs["high"], scale)
    return Examples(inputs["index"], inputs["x"], witness, classes, *place)


def _distances(evidence: Evidence) -> list[pd.DataFrame]:
    """A table for each model, all with the same columns."""
    comparisons = grouped(evidence.comparisons, lambda each: each.model.name)
    tables = []
    for model in evidence.models:
        own = model.inputs[["label", "prediction", "lower", "upper", "status", "seconds"]]
        attacks = [
            each.distances.add_prefix(f"{each.pool}/") for each in comparisons.get(model.name, [])
        ]
        table = pd.concat([own, *attacks], axis="columns").rename_axis("index").reset_index()
        table = table.astype({"label": "Int64", "prediction": "Int64"})
        keys = {"model": model.name} | model.keys
        tables.append(table.assign(**keys)[[*keys, *table.columns]])
    columns = list(dict.fromkeys(name for table in tables for name in table)) or ["model", "index"]
    return [table.reindex(columns=columns) for table in tables or [pd.DataFrame()]]
