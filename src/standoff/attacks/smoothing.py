"""Smoothed derivatives for the ReLUs of any module, however it calls them.

A true gradient ignores a unit that is off, though a small move would switch it on. Here the forward
pass is unchanged, and the backward pass takes a ramp, `1/2 + z / width + noise` cut to [0, 1], for
the ReLU's derivative. The noise lets a descent try units both on and off.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from standoff.attacks.draws import draw

_NOISE = 0.9
_RELUS = (torch.relu, torch.relu_, Tensor.relu, Tensor.relu_, functional.relu)
_CLAMPS = (torch.clamp, torch.clip, torch.clamp_min, Tensor.clamp, Tensor.clip, Tensor.clamp_min)


class Smoothing(TorchFunctionMode):
    """Within `with smoothing.at(heat)`, one forward pass is smoothed.

    The first pass must be of the inputs themselves. In later ones, which may hold several tries of
    each input, a layer's width is the heat times how far its units have moved from there. So no
    weights need to be known.
    """

    def __init__(self, seeds: Tensor) -> None:
        super().__init__()
        self._seeds = seeds
        self._origins: list[Tensor] = []
        self._heat = 0.0
        self._passes = self._layer = self._drawn = 0

    def at(self, heat: float) -> "Smoothing":
        self._heat, self._layer = heat, 0
        self._passes += 1
        return self

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        leak = _leak(func, args, kwargs)
        slope = None if leak is None else self._slope(args[0].detach())
        if slope is None:
            return func(*args, **kwargs)
        output = _rectify(args[0], slope * (1 - leak) + leak if leak else slope, leak)
        in_place = kwargs.get("inplace") or func in (torch.relu_, Tensor.relu_)
        return args[0].copy_(output) if in_place else output

    def _slope(self, z: Tensor) -> Tensor | None:
        if self._passes == 1:
            self._origins.append(z.clone())
            return None
        self._layer += 1
        if self._layer > len(self._origins):
            return None
        origin, inputs = self._origins[self._layer - 1], len(self._seeds)
        if origin.shape[:1] != (inputs,) or z.shape[1:] != origin.shape[1:] or len(z) % inputs:
            return None  # not an activation with the batch on its first axis
        units = z.reshape(inputs, len(z) // inputs, -1)
        _, tries, count = units.shape
        moved = torch.linalg.vector_norm(units - origin.reshape(inputs, 1, -1), dim=2, keepdim=True)
        steepness = (count**0.5 / self._heat / moved).clamp_(max=1e30)
        noise = draw(self._seeds, self._drawn, tries, count, z.dtype)
        self._drawn += tries
        return noise.mul_(_NOISE).add_(0.5).addcmul_(units, steepness).clamp_(0, 1).view(z.shape)


def _leak(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> float | None:
    """The slope below zero if this call is a rectifier, and otherwise None."""
    if not (args and isinstance(args[0], Tensor) and args[0].is_floating_point()):
        return None
    if func in _RELUS:
        return 0.0
    if func is functional.leaky_relu:
        return float(kwargs["negative_slope"])
    if func in _CLAMPS:
        ends = dict(zip(("min", "max"), args[1:], strict=False)) | kwargs
        if (
            isinstance(ends.get("min"), int | float)
            and ends["min"] == 0
            and ends.get("max") is None
        ):
            return 0.0
    return None


class _Rectifier(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, slope: Tensor, leak: float) -> Tensor:
        ctx.save_for_backward(slope)
        return functional.leaky_relu(z, leak) if leak else z.relu()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None


_rectify: Callable[..., Tensor] = _Rectifier.apply
