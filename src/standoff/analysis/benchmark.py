"""The folder that `standoff export` writes: a study that needs nothing of the run that made it."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standoff.analysis.evidence import Evidence, grouped
from standoff.analysis.spreadsheet import as_csv
from standoff.analysis.study import TABLES, Examples, Study
from standoff.analysis.writing import file_stem
from standoff.data.arrays import read_arrays
from standoff.data.atomic import write_atomically
from standoff.errors import StandoffError

MANIFEST = "benchmark.json"
FORMAT = 1
_DESCRIPTION = ("title", "reference_name", "config", "versions")
_README = """\
# A benchmark of L∞ distances to the decision boundary

| Path | Content |
|---|---|
| `distances.csv` | a row for each model and input: its bracket (`lower`, `upper`, `status`), the solver's `seconds`, and a column `POOL/ATTACK` for each attack's distance (empty: none found) |
| `models/*.onnx` | the networks; `benchmark.json` says which file is which model |
| `inputs/*.npz` | each model's inputs: `index`, `x`, labels `y`, and the domain's `low` and `high` |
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
    for name in TABLES:
        write_atomically(folder / "tables" / f"{name}.parquet", getattr(study, name).to_parquet())
    for name, table in study.floor.items():
        write_atomically(folder / "floor" / f"{name}.parquet", table.to_parquet())
    if study.floor_arrays:
        numbered = {str(place): array for place, array in enumerate(study.floor_arrays.values())}
        _write_arrays(folder / "floor" / "arrays.npz", numbered)
    stems, evidence = file_stems(study), Evidence(study)
    for model in evidence.models:
        if examples := study.examples.get(model.name):
            labels = model.inputs["label"].reindex(examples.index).fillna(-1).to_numpy(np.int64)
            _write_examples(examples, labels, folder, stems[model.name])
    write_atomically(folder / "distances.csv", as_csv(_distances(evidence)))
    write_atomically(folder / "README.md", _README.encode())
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
        tables = {name: pd.read_parquet(folder / "tables" / f"{name}.parquet") for name in TABLES}
        study = Study(**tables, **{key: manifest[key] for key in _DESCRIPTION})  # type: ignore[arg-type]
        study.floor = {
            path.stem: pd.read_parquet(path) for path in sorted(folder.glob("floor/*.parquet"))
        }
        if names := manifest["floor_arrays"]:
            arrays = read_arrays(folder / "floor" / "arrays.npz")
            study.floor_arrays = dict(zip(names, arrays.values(), strict=True))
        for model, stem in file_stems(study).items():
            if (folder / "inputs" / f"{stem}.npz").exists():
                study.examples[model] = _read_examples(folder, stem)
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise StandoffError(f"the export in {folder} is damaged: {error!r}") from None
    return study


def _write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    write_atomically(path, content.getvalue())


def _write_examples(examples: Examples, labels: NDArray[np.int64], folder: Path, stem: str) -> None:
    inputs = {"index": examples.index, "x": examples.x, "y": labels}
    _write_arrays(
        folder / "inputs" / f"{stem}.npz", inputs | {"low": examples.low, "high": examples.high}
    )
    found = np.array([np.isfinite(witness).all() for witness in examples.witness], bool)
    witnesses = {"index": examples.index[found], "x": examples.witness[found]}
    if examples.witness_class is not None:
        witnesses["prediction"] = examples.witness_class[found]
    _write_arrays(folder / "witnesses" / f"{stem}.npz", witnesses)


def _read_examples(folder: Path, stem: str) -> Examples:
    inputs, found = (read_arrays(folder / kind / f"{stem}.npz") for kind in ("inputs", "witnesses"))
    rows = pd.Index(inputs["index"]).get_indexer(pd.Index(found["index"]))
    witness, classes = np.full_like(inputs["x"], np.nan), np.full(len(inputs["x"]), -1)
    witness[rows], classes[rows] = found["x"], found.get("prediction", -1)
    return Examples(inputs["index"], inputs["x"], witness, classes, inputs["low"], inputs["high"])


def _distances(evidence: Evidence) -> pd.DataFrame:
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
    return pd.concat(tables) if tables else pd.DataFrame(columns=["model", "index"])
