"""Weight and ReLU pruning (Xiao et al., 2019), which leave a solver less to decide."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from standoff.models.layers import MaskedReLU
from standoff.models.masking import MaskedNetwork, ReplacingRelus


def weights_of(model: nn.Module) -> list[nn.Parameter]:
    """Matrices and kernels: neither biases nor the scales of a normalisation."""
    return [parameter for parameter in model.parameters() if parameter.ndim > 1]


def weight_uses(model: nn.Module, x: Tensor) -> list[int]:
    """For each of `weights_of(model)`, its copies in the dense form: one an output position."""
    positions: Counter[int] = Counter()

    class Counting(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
        ) -> Any:
            result = func(*args, **(kwargs or {}))
            if func in (torch.conv1d, torch.conv2d, torch.conv3d) and len(args) > 1:
                positions[id(args[1])] += result[0, 0].numel()
            return result

    with torch.no_grad(), Counting():
        model(x)
    return [positions.get(id(weight), 1) for weight in weights_of(model)]


def prune_weights(model: nn.Module, threshold: float) -> None:
    with torch.no_grad():
        for weight in weights_of(model):
            weight.masked_fill_(weight.abs() < threshold, 0)


def prune_units(model: nn.Module, batches: Iterable[Tensor], threshold: float) -> nn.Module:
    """Fix each unit that keeps its sign on at least `threshold` of the inputs.

    The model is changed in place where each ReLU is a module of its own, and wrapped otherwise.
    """
    positive: dict[int, Tensor] = {}

    def count(call: int, z: Tensor) -> Tensor:
        positive[call] = (z > 0).sum(0) + positive.get(call, 0)
        return z.relu()

    inputs = 0
    for batch in batches:
        with torch.no_grad(), ReplacingRelus(count):
            model(batch)
        inputs += len(batch)
    masks = [
        MaskedReLU((inputs - n).double() / inputs >= threshold, n.double() / inputs >= threshold)
        for n in positive.values()
    ]

    owners = _relu_modules_called(model, batch)
    if not len(masks) == len(owners) == len(set(owners)):
        return MaskedNetwork(model, masks)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in owners:
            model.set_submodule(name, masks[owners.index(module)])
    return model


def _relu_modules_called(model: nn.Module, x: Tensor) -> list[nn.Module]:
    called: list[nn.Module] = []
    hooks = [
        module.register_forward_pre_hook(lambda relu, _: called.append(relu))
        for module in model.modules()
        if type(module) is nn.ReLU
    ]
    with torch.no_grad():
        model(x)
    for hook in hooks:
        hook.remove()
    return called
