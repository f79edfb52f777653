"""The paper's augmentation: a random flip, rotation and translation of each image."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from standoff.errors import StandoffError
from standoff.training.settings import TrainingSettings

_CHANNEL_COUNTS = (1, 3, 4)


def augment(x: Tensor, low: Tensor, high: Tensor, settings: TrainingSettings) -> Tensor:
    """Move whole pixels, so that none is blurred. What comes in from outside the frame is `low`."""
    if not (settings.flip or settings.translation or settings.rotation):
        return x
    if x.ndim not in (3, 4):
        raise StandoffError(
            f"flip, translation and rotation need images, not inputs of shape {tuple(low.shape)}: "
            "set them to 0"
        )
    images = x - low
    if x.ndim == 3:
        moved = _move(images[:, None], settings)[:, 0]
    elif x.shape[1] not in _CHANNEL_COUNTS and x.shape[3] in _CHANNEL_COUNTS:
        moved = _move(images.movedim(3, 1), settings).movedim(1, 3)
    else:
        moved = _move(images, settings)
    return torch.minimum(moved + low, high)


def _move(images: Tensor, settings: TrainingSettings) -> Tensor:
    count, _, height, width = images.shape
    flips, angles, across, down = torch.rand(4, count, 1, 1, device=images.device)
    mirror = 1 - 2 * (flips < settings.flip).float()
    angle = (2 * angles - 1) * math.radians(settings.rotation)

    def positions(size: int) -> Tensor:
        return torch.arange(size, device=images.device) - (size - 1) / 2

    # Where each output pixel comes from, in pixels from the centre.
    columns = positions(width) - ((2 * across - 1) * settings.translation * width).round()
    rows = positions(height)[:, None] - ((2 * down - 1) * settings.translation * height).round()
    source_columns = mirror * (angle.cos() * columns + angle.sin() * rows)
    source_rows = angle.cos() * rows - angle.sin() * columns
    # As `torch.stack` on a last axis, in a fraction of its time.
    grid = torch.view_as_real(
        torch.complex(source_columns * (2 / width), source_rows * (2 / height))
    )
    return functional.grid_sample(images, grid, mode="nearest", align_corners=False)
