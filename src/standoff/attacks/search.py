"""The ε search, which turns an attack at a fixed radius into one that finds a distance."""

from collections.abc import Callable

import torch
from torch import Tensor

from standoff.attacks.batch import Batch
from standoff.attacks.specs import Search

# Gets the inputs, a column of radii and the number of the round. Its finds go to the record.
FixedRadiusAttack = Callable[[Batch, Tensor, int], None]


def search_radius(batch: Batch, search: Search, attack: FixedRadiusAttack) -> None:
    start = search.start * batch.diameter
    for turn in range(search.decay_steps):
        radius = start * search.factor**turn
        # A radius that already holds a witness needs no second one.
        unsettled = batch.take(batch.best > radius)
        if len(unsettled):
            attack(unsettled, batch.x.new_full((len(unsettled), 1), radius), turn)

    failed = torch.zeros_like(batch.best)
    for turn in range(search.decay_steps, search.decay_steps + search.bisections):
        before = batch.best
        middle = (failed + before.clamp(max=start)) / 2
        attack(batch, middle[:, None], turn)
        failed = torch.where(batch.best < before, failed, middle)
        # A witness under a radius that failed shows that the failure meant nothing.
        failed = torch.where(batch.best < failed, 0, failed)
