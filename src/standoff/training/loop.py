"""Seeded training that can stop after any batch and resume to the same weights."""

import hashlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from standoff.errors import StandoffError, StandoffWarning
from standoff.models.fingerprint import model_fingerprint
from standoff.models.inspection import evaluating, weights_fingerprint
from standoff.question.domain import UNIT_BOX, Domain
from standoff.training.checkpoint import Checkpoint, Position
from standoff.training.objective import Objective
from standoff.training.pruning import prune_units, prune_weights
from standoff.training.settings import METHODS, TRAINING_VERSION, Method, TrainingSettings
from standoff.training.updates import Updates, reseed, updates_for

_EVALUATION_BATCH = 500
_WEIGHTS, _ORDER, _BATCH, _PRUNING = range(4)  # independent streams of random numbers


class DivergedError(StandoffError):
    """The loss is no longer finite."""


@dataclass(frozen=True)
class EpochReport:
    epoch: int  # counted from 1
    epochs: int
    loss: float
    seconds: float  # of the whole run so far

    def __str__(self) -> str:
        return f"epoch {self.epoch}/{self.epochs}: loss {self.loss:.4f}, {self.seconds:.0f} s"


@dataclass(frozen=True)
class TrainingResult:
    model: nn.Module  # on the CPU, in eval mode
    finished: bool  # False: stopped on request, and the same call goes on from the checkpoint
    losses: list[float]
    seconds: float


def train(
    make_model: Callable[[], nn.Module],
    x: ArrayLike | Tensor,
    y: ArrayLike | Tensor,
    method: Method,
    settings: TrainingSettings,
    *,
    domain: Domain = UNIT_BOX,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: str | Path | None = None,
    should_stop: Callable[[], bool] | None = None,
    progress: Callable[[EpochReport], None] | None = None,
) -> TrainingResult:
    """Train the model that `make_model` builds under the seed; `relu` also prunes it.

    `checkpoint` is written after each epoch and on a stop. `should_stop` is asked after each
    batch, and `progress` is told of each epoch.
    """
    if method not in METHODS:
        raise StandoffError(f"unknown training {method!r}: choose from {', '.join(METHODS)}")
    device = torch.device(device)
    with _isolated(device) as scope:
        reseed(device, _entropy(seed, _WEIGHTS))
        objective = _make_objective(make_model(), x, y, domain, method, settings, device)
        scope.enter_context(objective.kernels())
        updates = updates_for(objective)
        saved = None
        if checkpoint is not None:
            identities = _identities(objective, seed)
            saved = Checkpoint(Path(checkpoint), *identities, objective.model, updates.optimiser)
        position = saved.restore() if saved else Position()

        stopped = False
        for epoch_ended in _batches(updates, position, seed):
            stopped = should_stop is not None and should_stop()
            if saved and (epoch_ended or stopped):
                saved.write(position)
            if progress and epoch_ended:
                losses = position.losses
                progress(EpochReport(len(losses), settings.epochs, losses[-1], position.seconds))
            if stopped:
                break

        model = objective.model
        if method == "relu" and not stopped:
            start = time.monotonic()
            model = _prune(objective, seed)
            position.seconds += time.monotonic() - start
        if not stopped:
            _warn_if_collapsed(model, objective.x, objective.y)
        model.zero_grad()
        return TrainingResult(model.cpu().eval(), not stopped, position.losses, position.seconds)


def accuracy(model: nn.Module, x: ArrayLike | Tensor, y: ArrayLike | Tensor) -> float:
    """The share of inputs whose prediction is their label, for a model on the CPU."""
    batches = torch.as_tensor(x, dtype=torch.float32).split(_EVALUATION_BATCH)
    with evaluating(model), torch.no_grad():
        predictions = torch.cat([model(batch).argmax(1) for batch in batches])
    return float((predictions == torch.as_tensor(y)).double().mean())


def _batches(updates: Updates, position: Position, seed: int) -> Iterator[bool]:
    """Train from `position` on, moving it. After each batch, yield whether an epoch ended."""
    objective = updates.objective
    settings, count, device = objective.settings, len(objective.x), objective.x.device
    per_epoch = math.ceil(count / settings.batch_size)
    start = time.monotonic() - position.seconds

    for epoch in range(len(position.losses), settings.epochs):
        order = np.random.default_rng(_entropy(seed, _ORDER, epoch)).permutation(count)
        # Split evenly: a last batch of one input would break batch norm.
        batches = torch.from_numpy(order).to(device).tensor_split(per_epoch)
        for rows in batches[position.batches % per_epoch :]:
            if settings.decay == "cosine":
                angle = math.pi * position.batches / (per_epoch * settings.epochs)
                updates.set_rate(settings.learning_rate * (1 + math.cos(angle)) / 2)
            entropy = _entropy(seed, _BATCH, position.batches)
            loss = updates.apply(rows, objective.epsilon(epoch), entropy)

            position.batches += 1
            position.epoch_loss += loss.item()
            position.seconds = time.monotonic() - start
            if not math.isfinite(position.epoch_loss):
                raise DivergedError(
                    f"the loss is not finite in epoch {epoch + 1}: try a lower learning_rate"
                )
            epoch_ended = position.batches % per_epoch == 0
            if epoch_ended:
                position.losses.append(position.epoch_loss / per_epoch)
                position.epoch_loss = 0.0
            yield epoch_ended


def _prune(objective: Objective, seed: int) -> nn.Module:
    settings, x, y = objective.settings, objective.x, objective.y
    prune_weights(objective.model, settings.weight_threshold)
    reseed(x.device, _entropy(seed, _PRUNING))
    pairs = zip(x.split(_EVALUATION_BATCH), y.split(_EVALUATION_BATCH), strict=True)
    attacked = (objective.attacked(inputs, labels, settings.epsilon) for inputs, labels in pairs)
    return prune_units(objective.model, attacked, settings.unit_threshold)


def _warn_if_collapsed(model: nn.Module, x: Tensor, y: Tensor) -> None:
    rows = torch.linspace(0, len(x) - 1, min(len(x), _EVALUATION_BATCH)).long()
    with torch.no_grad():
        predicted = model(x[rows]).argmax(1).unique()
    if len(predicted) == 1 < len(y[rows].unique()):
        warnings.warn(
            f"the trained model gives class {predicted.item()} to every input tried: "
            "use more epochs or ramp_epochs, or a lower learning_rate or epsilon",
            StandoffWarning,
            stacklevel=3,
        )


def _make_objective(
    model: nn.Module,
    x: ArrayLike | Tensor,
    y: ArrayLike | Tensor,
    domain: Domain,
    method: Method,
    settings: TrainingSettings,
    device: torch.device,
) -> Objective:
    inputs = torch.as_tensor(x).detach().to(device, torch.float32)
    labels = torch.as_tensor(y).to(device)
    if inputs.ndim < 2 or len(inputs) == 0 or labels.shape != (len(inputs),):
        raise StandoffError(
            "training needs a batch of inputs and one label for each, "
            f"not shapes {tuple(inputs.shape)} and {tuple(labels.shape)}"
        )
    low, high = (torch.from_numpy(e).to(device) for e in domain.bounds(tuple(inputs.shape[1:])))
    if not ((inputs.amin(0) >= low) & (inputs.amax(0) <= high)).all():
        raise StandoffError("the training inputs hold NaN or leave the domain")

    model = model.to(device).eval()
    if not list(model.parameters()):
        raise StandoffError("the model has no parameters to train")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        model.requires_grad_()  # as it was loaded for evaluation
    try:
        classes = model(inputs[:2].clone()).shape[-1]
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise StandoffError(f"the model fails on inputs of {tuple(low.shape)}: {cause}") from error
    if classes < 2 or not torch.isin(labels, torch.arange(classes, device=device)).all():
        raise StandoffError(
            f"training needs a logit for each label: the model has {classes}, "
            f"and the labels run from {labels.min():g} to {labels.max():g}"
        )
    return Objective(model, inputs, labels.long(), (low, high), method, settings)


def _identities(objective: Objective, seed: int) -> tuple[str, str]:
    """The key of a checkpoint, and release 1's, which misses constants outside a model's class.

    The first extends the second, since `model_fingerprint` does not see what train mode computes.
    """
    method = objective.method
    recipe = (TRAINING_VERSION, method, objective.settings.for_method(method), seed)
    digest = hashlib.sha256(f"{recipe}{weights_fingerprint(objective.model)}".encode())
    for tensor in (objective.x, objective.y, objective.low, objective.high):
        digest.update(tensor.contiguous().cpu().numpy().data)
    former = digest.hexdigest()
    digest.update(model_fingerprint(objective.model, tuple(objective.x.shape[1:])).encode())
    return digest.hexdigest(), former


@contextmanager
def _isolated(device: torch.device) -> Iterator[ExitStack]:
    """Gradients on and kernels deterministic, with the caller's random state put back after."""
    cuda = device.type == "cuda"
    if cuda and not torch.cuda.is_available():
        raise StandoffError("training was asked to use CUDA, but torch finds no GPU")
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if cuda else []))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if cuda:
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        yield stack


def _entropy(*keys: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:7])
