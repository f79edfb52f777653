"""A planned model together with its training data."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from standoff.errors import StandoffError, warn
from standoff.models.architectures import build
from standoff.models.files import read_header
from standoff.models.fingerprint import model_fingerprint
from standoff.models.fitting import Fitted, fit_to_data
from standoff.models.inspection import weights_fingerprint
from standoff.models.loading import call_factory, load_model
from standoff.models.masking import MaskedNetwork
from standoff.models.saving import save_model
from standoff.run.store.files import absolute_spec, digest, digest_bytes
from standoff.run.store.seals import is_damaged, seal, unseal
from standoff.run.study.own_training import train_with
from standoff.run.study.plan import Card, Plan, PlannedModel, slug
from standoff.training.loop import TrainingResult, train


class Trainee:
    def __init__(self, plan: Plan, model: PlannedModel) -> None:
        self._plan, self._model = plan, model
        method = "standard" if model.trainer else model.method
        self.settings = plan.config.training_settings(model.dataset, method)
        entry = plan.config.dataset(model.dataset)
        stored = entry.load("train")
        if not stored.labelled:
            raise StandoffError(f"{entry.source_for('train')} has no labels to train on")
        self._classes, limit = stored.classes, entry.train_limit
        stored = replace(stored, x=stored.x[:limit], y=stored.y[:limit])
        self.data = stored.channels_first()
        # A network of flat inputs is later given the file's order of features, channels last too.
        network = self.untrained()
        if len(stored.shape) == 3 and isinstance(network, Fitted) and len(network.model_shape) == 1:
            self.data = stored

    def place_in(self, folder: Path) -> Path:
        """The trained network's file, named after all that decides its weights."""
        torch.manual_seed(0)
        network, data = self.untrained(), self.data
        arrays = (data.x, data.y, *data.domain.bounds(data.shape))
        contents = [digest_bytes(array.tobytes()) for array in arrays]

        def named(fingerprint: object) -> Path:
            key = digest(self._plan.training_recipe(self._model), fingerprint, contents)
            # Without the seed, which the key holds: adding seeds then keeps what is trained.
            name = self._model.name.removesuffix(f"-seed{self._model.seed}")
            return folder / f"{slug(name)}-{key}.safetensors"

        # This covers settings, such as dropout's, that show only in training.
        layers = weights_fingerprint(network)
        if not self._model.factory:
            return _unless_damaged(named(layers))
        path, factory = named([layers, model_fingerprint(network, data.shape)]), self._model.factory
        for suffix in (".safetensors", ".checkpoint"):
            with suppress(FileNotFoundError):  # release 1 went by the layers alone
                named(layers).with_suffix(suffix).rename(path.with_suffix(suffix))
        _unless_damaged(path)
        if path.exists() and (header := read_header(path))["factory"] != absolute_spec(factory):
            moved = load_model(factory, path)
            vars(moved)["input_shape"] = header["input_shape"]
            _save_sealed(moved, path, header["description"], factory)
        return path

    def train(self, **options: Any) -> TrainingResult:
        model, data, seed = self._model, self.data, self._plan.training_seed(self._model)
        if model.trainer:
            return train_with(model.trainer, self.untrained, data, seed, options["device"])
        options |= {"domain": data.domain, "seed": seed}
        return train(self.untrained, data.x, data.y, model.method, self.settings, **options)

    def save(self, network: torch.nn.Module, path: Path, description: Card) -> None:
        """Without the wrapper that fitted it to the data, which loading puts back."""
        fitted = network.network if isinstance(network, MaskedNetwork) else network
        if isinstance(fitted, Fitted):
            if isinstance(network, MaskedNetwork):
                network.network = fitted.model
            else:
                network = fitted.model
            vars(network)["input_shape"] = fitted.model_shape
        _save_sealed(network, path, description, self._model.factory)

    def untrained(self) -> torch.nn.Module:
        model, shape = self._model, self.data.shape
        if model.factory:
            return fit_to_data(call_factory(model.factory), shape)
        return build(model.dataset, model.architecture, input_shape=shape, classes=self._classes)


def _save_sealed(
    network: torch.nn.Module, path: Path, description: Card, factory: str | None
) -> None:
    unseal(path)
    save_model(network, path, description, factory=factory and absolute_spec(factory))
    seal(path)


def _unless_damaged(path: Path) -> Path:
    """The path, from which a damaged file has been moved aside."""
    if is_damaged(path):
        warn(f"{path} is damaged: the network is trained again")
        path.replace(path.with_suffix(".damaged"))
    return path
