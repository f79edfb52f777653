"""The pieces in which a stage works, and the model that it works on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from standoff.errors import StandoffError
from standoff.exact.certificates.destination import Destination
from standoff.models.options import ModelOptions
from standoff.run.hosts.workers import Build
from standoff.run.store.ledger import Ledger
from standoff.run.store.records import Record
from standoff.run.store.samples import Samples as Samples

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ModelFile:
    """What a worker needs to load a model."""

    spec: str
    weights: str | None
    shape: tuple[int, ...]
    fingerprint: str | None = None
    options: ModelOptions = field(default_factory=ModelOptions)
    onnx: str | None = None  # the hash that its certificates must name, where that is known

    @classmethod
    def of_card(cls, results: Path, card: Mapping[str, Any], data: Mapping[str, Any]) -> ModelFile:
        spec = str(results / card["saved"]) if "saved" in card else card["spec"]
        options = ModelOptions.of(**card.get("options", {}))
        return cls(spec, card.get("weights"), tuple(data["shape"]), card["fingerprint"], options)

    def load(self, *, to_read: bool = False) -> torch.nn.Module:
        """Release 1's fingerprint is good enough `to_read` its results, but not to add to them."""
        from standoff.models.fingerprint import former_fingerprint, model_fingerprint
        from standoff.models.fitting import fit_to_data
        from standoff.models.loading import load_model

        loaded = load_model(self.spec, self.weights, **self.options.given())
        model = fit_to_data(loaded, self.shape)
        if self.fingerprint is None or self.fingerprint == model_fingerprint(model, self.shape):
            return model
        if to_read and self.fingerprint == former_fingerprint(model, self.shape):
            return model
        raise StandoffError(f"{self.spec} has changed since this run began; start it again")


def keep_network(model: torch.nn.Module, path: Path, shape: tuple[int, ...]) -> bool:
    """Save a model that code defines as ONNX, if it can be, so that `export` runs no code."""
    from standoff.models.saving import export_onnx

    try:
        export_onnx(model, path, shape)
    except Exception:  # whatever tracing a user's code may raise: a run needs no copy
        return False
    return True


def classify(model: torch.nn.Module, x: Any) -> tuple[int, ...]:
    from standoff.models.inspection import predict

    return tuple(predict(model, x).argmax(1).tolist())


@dataclass(frozen=True, eq=False)
class Task:
    samples: Samples
    asked: Record  # the part of its record that is known beforehand
    seconds: float | None = None  # its time limit
    lower: float = 0.0  # what earlier work found
    witness: NDArray[np.float32] | None = None
    deaths: int = 0
    destination: Destination | None = None  # of its certificates
    suspect: bool = False  # it hung, or is part of a batch that did

    def halves(self) -> list[Task]:
        middle = len(self.samples) // 2
        parts = self.samples[:middle], self.samples[middle:]
        return [replace(self, samples=part, deaths=0) for part in parts]


@dataclass(frozen=True, eq=False)
class Finding:
    record: Record
    attachments: dict[str, bytes] = field(default_factory=dict)  # by the field for their span

    @classmethod
    def of(cls, record: Record, distance: list[float], witnesses: Any, **more: bytes) -> Finding:
        """NaN in `distance` means that there is no witness."""
        found = tuple(None if math.isnan(value) else value for value in distance)
        if any(value is not None for value in found):
            more["witnesses"] = np.asarray(witnesses, "<f4").tobytes()
        return cls(replace(record, distance=found), more)


class Stage(Protocol):
    @property
    def name(self) -> str: ...

    def former_recipes(self) -> dict[str, str]:
        """Release 1's key for the same work, mapped to today's."""

    def tasks(self, ledger: Ledger, samples: Samples) -> list[Task]:
        """What is still to do for these inputs."""

    def build(self) -> Build:
        """Makes the worker that turns a task into a finding."""
