"""An export's inputs and witnesses. A slim one has the inputs' checksum, and reads the dataset."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
from numpy.lib import format as npy
from numpy.typing import NDArray

from standoff.analysis.study import Examples
from standoff.data.arrays import read_arrays
from standoff.data.atomic import writing_atomically
from standoff.data.datasets import Dataset, load_dataset
from standoff.data.downloads import DATASETS
from standoff.errors import StandoffError

_EXAMPLE_ROWS = 100  # written at a time


def damaged(folder: Path, error: Exception) -> StandoffError:
    return StandoffError(f"the export in {folder} is damaged: {error!r}")


def write_arrays(path: Path, arrays: dict[str, Any], rows: list[int] | None = None) -> None:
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


def write_examples(
    folder: Path, stem: str, examples: Examples, labels: NDArray[np.int64], *, slim: bool
) -> None:
    shape = examples.x.shape[1:]
    inputs: dict[str, Any] = {"index": examples.index}
    inputs |= {"sha256": _checksum(examples.x), "shape": shape} if slim else {"x": examples.x}
    inputs |= {"y": labels, "low": examples.low, "high": examples.high}
    inputs |= {"scale": np.reshape(examples.scale, shape)} if examples.scale else {}
    write_arrays(folder / "inputs" / f"{stem}.npz", inputs)
    if not slim:
        found = [row for row, witness in enumerate(examples.witness) if np.isfinite(witness).all()]
        witnesses = {"index": examples.index, "x": examples.witness}
        if examples.witness_class is not None:
            witnesses["prediction"] = examples.witness_class
        write_arrays(folder / "witnesses" / f"{stem}.npz", witnesses, found)


def _checksum(x: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.frombuffer(hashlib.sha256(np.ascontiguousarray(x, "<f4").data).digest(), np.uint8)


class ExampleFiles(Mapping[str, Examples]):
    """Reads a model's examples when they are asked for, since all models' may not fit in memory.

    `datasets` names each model's dataset, and `data` are the user's copies of them.
    """

    def __init__(
        self, folder: Path, stems: dict[str, str], datasets: dict[str, str], data: Sequence[str]
    ) -> None:
        self._folder, self._datasets, self._data = folder, datasets, data
        self._stems = {m: s for m, s in stems.items() if (folder / "inputs" / f"{s}.npz").exists()}
        self._loaded: dict[tuple[str, float, float], Dataset] = {}

    def __getitem__(self, model: str) -> Examples:
        file = f"{self._stems[model]}.npz"
        try:
            inputs = read_arrays(self._folder / "inputs" / file)
            x = inputs["x"] if "x" in inputs else self._from_dataset(model, inputs)
            witness, classes = np.full_like(x, np.nan), np.full(len(x), -1)
            if "x" in inputs:
                found = read_arrays(self._folder / "witnesses" / file)
                rows = pd.Index(inputs["index"]).get_indexer(pd.Index(found["index"]))
                witness[rows], classes[rows] = found["x"], found.get("prediction", -1)
            scale = tuple(inputs["scale"].ravel().tolist()) if "scale" in inputs else None
            place = (inputs["low"], inputs["high"], scale)
            return Examples(inputs["index"], x, witness, classes, *place)
        except StandoffError:
            raise
        except (KeyError, ValueError, OSError) as error:
            raise damaged(self._folder, error) from None

    def _from_dataset(self, model: str, inputs: dict[str, Any]) -> NDArray[np.float32]:
        name, index = self._datasets[model], inputs["index"]
        for source in [*self._data] or [name] * (name in DATASETS):
            key = source, float(inputs["low"].min()), float(inputs["high"].max())
            if key not in self._loaded:
                self._loaded[key] = load_dataset(source, domain=key[1:])
            x = self._loaded[key].x
            if index.max(initial=0) < len(x) and (_checksum(x[index]) == inputs["sha256"]).all():
                return np.reshape(x[index], (len(index), *inputs["shape"]))
        tried = f", and they are not in {' or '.join(self._data)}" if self._data else ""
        raise StandoffError(
            f"the export holds no inputs for {model}{tried}: give --data for the test set of {name}"
        )

    def __contains__(self, model: object) -> bool:
        return model in self._stems

    def __iter__(self) -> Iterator[str]:
        return iter(self._stems)

    def __len__(self) -> int:
        return len(self._stems)
