"""Replaying a batch's kernels as one CUDA graph: small networks otherwise wait on launches."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from standoff.training.objective import Objective

Step = Callable[[Tensor], tuple[Tensor, list[Tensor]]]

# Layers that keep no state and never wait for the device, so that a replay equals a call.
_REPLAYABLE = (nn.Conv2d, nn.Linear, nn.ReLU, nn.Flatten, nn.Dropout, nn.AvgPool2d, nn.MaxPool2d)
_WARM_UP_CALLS = 2


def prepare_step(objective: Objective, batch_size: int, epsilon: float) -> Step:
    """`objective.gradients` for batches of one size. Each result lasts until the next call."""
    step = partial(objective.gradients, epsilon=epsilon)
    model, device = objective.model, objective.x.device
    plain = type(model).forward is nn.Sequential.forward and all(
        type(layer) in _REPLAYABLE for layer in model.children()
    )
    if device.type != "cuda" or not plain:
        return step

    rows = torch.arange(batch_size, device=device)
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_CALLS):
            step(rows)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = step(rows)

    def replay(batch: Tensor) -> tuple[Tensor, list[Tensor]]:
        rows.copy_(batch)
        graph.replay()
        return result

    return replay
