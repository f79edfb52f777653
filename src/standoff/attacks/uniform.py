"""Uniform noise in the ball: the baseline that needs no gradient."""

import torch
from torch import Tensor

from standoff.attacks.batch import Batch
from standoff.attacks.norms import confine_
from standoff.attacks.search import search_radius
from standoff.attacks.specs import Uniform


def run(batch: Batch, spec: Uniform) -> None:
    def attack(batch: Batch, radius: Tensor, turn: int) -> None:
        for drawn in range(0, spec.draws, batch.poll):
            noise = batch.noise(turn * spec.draws + drawn, min(batch.poll, spec.draws - drawn))
            points = torch.addcmul(batch.x[:, None], noise, radius[:, None])
            failed = ~batch.evaluate(confine_(points, batch.low, batch.high))[1].any(1)
            if not failed.all():
                batch, radius = batch.take(failed), radius[failed]
            if not len(batch):
                return

    search_radius(batch, spec.search, attack)
