"""The smoothed-gradient attack of the `fast` pool."""

import math
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from standoff.attacks.batch import Batch, difference_weights, spread
from standoff.attacks.norms import measure, measure_dual, project, steepest
from standoff.attacks.smoothing import Smoothing
from standoff.attacks.specs import Smoothed
from standoff.attacks.witness import pull_back


@dataclass(frozen=True)
class Stage:
    parents: tuple[int, ...]
    steps: int
    heats: tuple[float, ...]
    stride: float = 1.0
    cool: float = 0.7
    momentum: float = 0.7
    noise: float = 0.0
    power: float = 1.0
    hpower: float = 1.0
    damp: float = 1.0


PLAN = [
    Stage(tuple(range(9)), 20, (1.0,)),
    Stage((0, 1, 2), 80, (1.0,)),
    Stage((0, 0, 1), 100, (0.3, 2, 0.5)),
    Stage((0,), 200, (0.1,), stride=0.2),
]


def run(batch: Batch, spec: Smoothed) -> None:
    smoothing = Smoothing()
    with smoothing.at(None):
        batch.evaluate(batch.x)
    others = batch.logits.scatter(1, batch.prediction[:, None], -torch.inf)
    rivals = others.topk(min(9, others.shape[1] - 1)).indices
    delta = batch.x.new_zeros(len(batch), rivals.shape[1], batch.x.shape[1])
    radius = torch.zeros_like(delta[..., 0])
    each = torch.arange(len(batch), device=rivals.device)[:, None]
    for number, stage in enumerate(PLAN):
        picks = radius.argsort(dim=1, stable=True)[:, list(stage.parents)]
        d, r = _descend(
            batch,
            smoothing,
            stage,
            number,
            rivals[each, picks],
            delta[each, picks],
            radius[each, picks],
        )
        for k in range(picks.shape[1]):
            pick = picks[:, k : k + 1]
            better = (r[:, k : k + 1] < radius[each, pick]) | (number == 0)
            radius[each, pick] = torch.where(better, r[:, k : k + 1], radius[each, pick])
            delta[each, pick] = torch.where(better[..., None], d[:, k : k + 1], delta[each, pick])


def _descend(batch, smoothing, stage, number, rivals, delta, radius):
    x = batch.x[:, None]
    heats = x.new_tensor(stage.heats).expand_as(radius)
    loser = spread(batch.prediction, rivals)[..., None]
    weights = difference_weights(
        batch.logits[:, None].expand(-1, rivals.shape[1], -1), rivals[..., None], loser
    )
    momentum = torch.zeros_like(delta)
    if stage.noise:
        delta = torch.lerp(
            delta, radius[..., None] * batch.noise(100 * number, rivals.shape[1]), stage.noise
        )
    points = batch.clip(x + delta)
    for step in range(stage.steps):
        done = min(step / (stage.steps - 3), 1)
        heat = max(1 - done / stage.cool, 0) ** stage.hpower
        with smoothing.at(heats * heat) if heat else nullcontext():
            logits, _ = batch.evaluate(points.requires_grad_())
        gradient = pull_back(logits, points, weights)
        delta = points.detach() - x
        lead = (logits.detach() * weights).sum(-1) - 1.5 * batch.clearance[:, None]
        if number == 0 and step == 0:
            radius = (
                (-lead / measure_dual(gradient, batch.norm))
                .nan_to_num(1, 1)
                .clamp(max=batch.diameter)
            )
        else:
            gain = (gradient * delta).sum(-1).clamp(min=1e-30)
            new = (
                radius * (1 - (stage.damp if done < 1 else 1) * lead / gain).clamp(0.7, 1.5)
            ).clamp(max=batch.diameter)
            delta *= (new / radius)[..., None]
            radius = new
        momentum.lerp_(gradient, 1 - stage.momentum)
        stride = stage.stride * ((1 + math.cos(math.pi * done)) / 2) ** stage.power
        delta.addcmul_(steepest(momentum, batch.norm), radius[..., None], value=stride)
        points = project(delta, radius[..., None], batch.norm).add_(x).clamp_(batch.low, batch.high)
    return points - x, radius
