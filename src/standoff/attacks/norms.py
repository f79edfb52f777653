"""The geometry of each norm, over the last axis."""

import torch
from torch import Tensor

from standoff.attacks.specs import Norm


def measure(difference: Tensor, norm: Norm) -> Tensor:
    if norm == "linf":
        return difference.abs().amax(-1)
    length: Tensor = torch.linalg.vector_norm(difference, dim=-1)
    return length


def measure_dual(gradient: Tensor, norm: Norm) -> Tensor:
    """The most that a linear function gains over a step of length 1."""
    return gradient.abs().sum(-1) if norm == "linf" else measure(gradient, "l2")


def steepest(gradient: Tensor, norm: Norm) -> Tensor:
    """The step of length 1 that gains most; none where the gradient is zero or NaN."""
    if norm == "linf":
        return gradient.sign()
    return (gradient / measure(gradient, "l2")[..., None]).nan_to_num_(0, 0, 0)


def confine_(points: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Clamp in place. One end at a time is vectorised on a CPU, and both at once are not."""
    return points.clamp_(min=low).clamp_(max=high)


def project(difference: Tensor, radius: Tensor | float, norm: Norm) -> Tensor:
    """The nearest point of the ball. A tensor of radii has a last axis of length 1."""
    if norm == "linf":
        return difference.clamp(max=radius).clamp_(min=-radius)
    shrink = radius / measure(difference, "l2")[..., None]
    return difference * shrink.nan_to_num_(1).clamp_(max=1)


def into_ball(uniform: Tensor, norm: Norm) -> Tensor:
    """Points of the unit ball from draws in [-1, 1], `extra_draws` more than the features."""
    if norm == "linf":
        return uniform
    # A point on a sphere of two more dimensions, less those two, is uniform in the ball.
    return steepest(uniform.clamp(-1 + 1e-7, 1 - 1e-7).erfinv_(), "l2")[..., :-2]


def extra_draws(norm: Norm) -> int:
    return 0 if norm == "linf" else 2
