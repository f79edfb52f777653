"""Brendel & Bethge (2019) from Foolbox, started from the input blended with noise."""

import warnings
from typing import Any

import foolbox
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from standoff.attacks.batch import Batch
from standoff.attacks.draws import draw
from standoff.attacks.external import Watched, accept, outer_bounds, shaped
from standoff.attacks.foolbox_adapter import criterion, wrap
from standoff.attacks.specs import Brendel


def run(batch: Batch, spec: Brendel) -> None:
    _find_noise(batch, spec.start_directions)
    batch = batch.take(batch.best.isfinite())
    if not len(batch):
        return
    _blend(batch, spec.start_steps)
    # Foolbox's solver is only right for inputs in [0, 1].
    low, high = outer_bounds(batch)
    model = wrap(_Stricter(batch)).transform_bounds((0, 1))
    inputs, starts = (
        ((shaped(batch, points) - low) / (high - low)).clamp(0, 1)
        for points in (batch.x, batch.record.witness[batch.rows])
    )
    try:
        with warnings.catch_warnings():  # Foolbox's remarks on its own workings
            warnings.filterwarnings("ignore", "At the first initialisation|The given NumPy array")
            attack = _attack(batch, spec)
            points = attack.run(model, inputs, criterion(batch), starting_points=starts)
    except AssertionError:  # a randomised model has changed its mind about a starting point
        return
    accept(batch, low + (high - low) * points)


def _attack(batch: Batch, spec: Brendel) -> Any:
    kinds = {"linf": "LinfinityBrendelBethgeAttack", "l2": "L2BrendelBethgeAttack"}
    attack = getattr(foolbox.attacks, kinds[batch.norm])(
        steps=spec.steps,
        lr=spec.rate / len(batch),  # Foolbox multiplies it by the size of the whole batch
        lr_decay=spec.rate_factor,
        lr_num_decay=spec.rate_decays,
        momentum=spec.momentum,
        overshoot=spec.overshoot,
        binary_search_steps=spec.bisections,
    )
    attack._optimizer = _SafeSolver(attack._optimizer)
    return attack


def _find_noise(batch: Batch, directions: int) -> None:
    """Draw from the whole domain until a point succeeds."""
    half, centre = (batch.high - batch.low) / 2, (batch.high + batch.low) / 2
    for drawn in range(0, directions, batch.poll):
        count = min(batch.poll, directions - drawn)
        noise = draw(batch.seeds, drawn, count, len(half), batch.x.dtype)
        success = batch.evaluate(batch.clip(torch.addcmul(centre, noise, half)))[1]
        batch = batch.take(~success.any(1))
        if not len(batch):
            return


def _blend(batch: Batch, steps: int) -> None:
    """Walk from each input towards its noise until a point succeeds."""
    noise = batch.record.witness[batch.rows]
    for shares in torch.linspace(0, 1, steps + 1)[1:].to(noise).split(batch.poll):
        points = torch.lerp(batch.x[:, None], noise[:, None], shares[:, None])
        failed = ~batch.evaluate(batch.clip(points))[1].any(1)
        batch, noise = batch.take(failed), noise[failed]
        if not len(batch):
            return


class _Stricter(Watched):
    """The attack walks along the boundary, where points tie. Show it one that lies just beyond."""

    def forward(self, points: Tensor) -> Tensor:
        logits, batch = super().forward(points), self.batch
        if not points.requires_grad:  # it is checking its starting points
            return logits
        handicap = (2 if batch.target is None else -2) * batch.clearance
        return logits.scatter_add(1, batch.labels[:, None], handicap[:, None])


class _SafeSolver:
    """Foolbox's solver for one step. Alone, it may loop for ever on a NaN or tiny gradient."""

    def __init__(self, solver: Any) -> None:
        self._solver = solver

    def solve(
        self,
        origin: NDArray[Any],
        point: NDArray[Any],
        normal: NDArray[Any],
        low: float,
        high: float,
        gap: float,
        region: float,
    ) -> NDArray[Any]:
        length = np.linalg.norm(normal.astype(np.float64))
        if not (0 < length < np.inf and np.isfinite(gap)):
            return np.zeros_like(point)
        # One type for each argument, so that the solver is compiled once.
        vectors = (vector.astype(np.float64) for vector in (origin, point, normal / length))
        numbers = (float(number) for number in (low, high, gap / length, region))
        return np.asarray(np.nan_to_num(self._solver.solve(*vectors, *numbers)))
