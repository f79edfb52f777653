"""Differentiable bounds on the input of every ReLU, and the loss that keeps them on one side of 0.

The bounds steer training and prove nothing: they hold up to rounding for networks of affine layers
and ReLUs, and are estimates beyond other operators, such as GELU or max pooling.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from standoff.models.masking import ReplacingRelus

# Past this many numbers in a layer's Jacobian for one input, plain intervals have to do.
_JACOBIAN_LIMIT = 2**19

# By name, the position of the input; the weights follow it.
_PRODUCTS = {"addmm": 1} | dict.fromkeys(
    ("linear", "matmul", "__matmul__", "mm", "conv1d", "conv2d", "conv3d", "conv_transpose2d"), 0
)
_MAY_DECREASE = {"batch_norm", "div", "__truediv__", "mul", "neg", "sub", "__rsub__"}


class Bounds(NamedTuple):
    lower: Tensor
    upper: Tensor

    @property
    def centre(self) -> Tensor:
        return (self.lower + self.upper) / 2

    @property
    def radius(self) -> Tensor:
        return (self.upper - self.lower) / 2

    @property
    def unstable(self) -> Tensor:
        return (self.lower < 0) & (self.upper > 0)


def box_around(x: Tensor, epsilon: float, low: Tensor, high: Tensor) -> Bounds:
    return Bounds(torch.maximum(x - epsilon, low), torch.minimum(x + epsilon, high))


def stability_loss(model: nn.Module, box: Bounds, *, improved: bool = True) -> Tensor:
    """The RS loss of Xiao et al. (2019): summed over units, averaged over the batch."""
    total = box.lower.new_zeros(())
    for lower, upper in relu_bounds(model, box, improved=improved):
        total = total - torch.tanh(1 + lower * upper).sum()
    return total / len(box.lower)


def relu_bounds(model: nn.Module, box: Bounds, *, improved: bool = True) -> list[Bounds]:
    """Bounds on each call of a ReLU, for a batch of boxes. The model must be in eval mode."""
    found: list[Bounds] = []

    def rectify(call: int, z: Tensor) -> Tensor:
        if not isinstance(z, _Intervals):
            return z.relu()  # of weights, say: no unit
        bounds = _unstack(z)
        sources = sum(earlier.lower[0].numel() for earlier in (box, *found))
        affordable = bounds.lower[0].numel() * sources <= _JACOBIAN_LIMIT
        if improved and affordable and 0 < call == len(found):
            radius = _radius_through_active_units(model, box, found)
            bounds = Bounds(bounds.centre - radius, bounds.centre + radius)
        found.append(bounds)
        return _stack(bounds.lower.relu(), bounds.upper.relu())

    with ReplacingRelus(rectify):
        model(_stack(*box))
    return found


def _radius_through_active_units(model: nn.Module, box: Bounds, earlier: list[Bounds]) -> Tensor:
    """How far the next ReLU's input can stray from its centre.

    A provably active unit is the identity, so the weights on both sides of it multiply, and their
    signs may cancel. That leaves an affine function of the input and of the other units' outputs.
    """
    sources, radii, inputs = [box.centre.detach().requires_grad_()], [box.radius], []

    def linearise(call: int, z: Tensor) -> Tensor:
        inputs.append(z)
        if call >= len(earlier):
            return z.relu()
        lower, upper = earlier[call]
        sources.append(z.detach().relu().requires_grad_())
        radii.append(torch.where(lower >= 0, 0, upper.relu() / 2))
        return torch.where(lower >= 0, z, sources[-1])

    with torch.enable_grad():
        with ReplacingRelus(linearise):
            model(sources[0])
        z = inputs[len(earlier)]
        totals = z.flatten(1).sum(0)

    def radius(unit: Tensor) -> Tensor:
        slopes = torch.autograd.grad(totals, sources, unit, create_graph=True, allow_unused=True)
        parts = zip(slopes, radii, strict=True)
        spreads = [(slope.abs() * r).flatten(1).sum(1) for slope, r in parts if slope is not None]
        return torch.stack(spreads).sum(0)

    units = torch.eye(len(totals), dtype=z.dtype, device=z.device)
    return torch.vmap(radius, out_dims=1)(units).reshape(z.shape)


class _Intervals(Tensor):
    """A batch of lower ends, then the batch of upper ends, which any model takes for a batch.

    An increasing operator maps ends to ends, so only the others need a rule.
    """

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        at = _PRODUCTS.get(name)
        if at is not None and len(args) > at + 1 and not isinstance(args[at + 1], cls):
            bounds, weights = _unstack(args[at]), args[at + 1]

            def apply(x: Tensor, matrix: Tensor) -> Any:
                return func(*args[:at], x, matrix, *args[at + 2 :], **kwargs)

            centre, sizes = apply(bounds.centre, weights), weights.abs()
            bias = apply(torch.zeros_like(bounds.lower[:1]), sizes)
            radius = apply(bounds.radius, sizes) - bias
            return _stack(centre - radius, centre + radius)
        if name == "sub" and isinstance(args[1], cls):
            args = (args[0], _stack(*reversed(_unstack(args[1]))))
        result = super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        return _stack(*_unstack(result)) if name in _MAY_DECREASE else result


def _stack(lower: Tensor, upper: Tensor) -> Tensor:
    return torch.cat([lower, upper]).as_subclass(_Intervals)


def _unstack(ends: Tensor) -> Bounds:
    first, second = ends.as_subclass(Tensor).chunk(2)
    return Bounds(torch.minimum(first, second), torch.maximum(first, second))
