"""Smoothed derivatives for the ReLUs of any module, however it calls them.

A true gradient ignores a unit that is off, though a small move would switch it on. Here the forward
pass is unchanged, and the backward pass takes `sigmoid(z / width)` for the ReLU's derivative.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_RELUS = (torch.relu, torch.relu_, Tensor.relu, Tensor.relu_, functional.relu)
_CLAMPS = (torch.clamp, torch.clip, torch.clamp_min, Tensor.clamp, Tensor.clip, Tensor.clamp_min)


class Smoothing(TorchFunctionMode):
    """Within `with smoothing.at(heat)`, one forward pass is smoothed.

    The first pass must be of the inputs themselves. In later ones, a layer's width is the heat
    times how far its units have moved from there, so no weights need to be known.
    """

    def __init__(self) -> None:
        super().__init__()
        self._origins: list[Tensor] = []
        self._heat: Tensor | None = None
        self._layer = 0

    def at(self, heat: Tensor | None) -> "Smoothing":
        """`heat` has the shape (inputs, tries); None marks the first pass."""
        self._heat, self._layer = heat, 0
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
        output = _Rectifier.apply(args[0], slope * (1 - leak) + leak if leak else slope, leak)
        in_place = kwargs.get("inplace") or func in (torch.relu_, Tensor.relu_)
        return args[0].copy_(output) if in_place else output

    def _slope(self, z: Tensor) -> Tensor | None:
        if self._heat is None:
            self._origins.append(z.clone())
            return None
        self._layer += 1
        if self._layer > len(self._origins):
            return None
        origin = self._origins[self._layer - 1]
        inputs, tries = self._heat.shape
        if origin.shape[:1] != (inputs,) or z.shape != (inputs * tries, *origin.shape[1:]):
            return None  # not an activation with the batch on its first axis
        units = z.reshape(inputs, tries, -1)
        moved = torch.linalg.vector_norm(units - origin.reshape(inputs, 1, -1), dim=2)
        width = (self._heat * moved / units.shape[2] ** 0.5).clamp_(min=1e-30)
        # Far from 0, a sigmoid gives denormal numbers, which slow a CPU down many times.
        return (units / width[..., None]).clamp_(-20, 20).sigmoid_().view(z.shape)


def _leak(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> float | None:
    """The slope below zero if this call is a rectifier, and otherwise None."""
    if not args:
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
