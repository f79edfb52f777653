"""Telling a randomised model, about which nothing can be proved, from a deterministic one."""

import random

import numpy as np
import torch
from torch import Tensor, nn


def predict_twice(model: nn.Module, x: Tensor) -> tuple[Tensor, bool]:
    """The logits, and whether the model is randomised.

    Rare or faint noise may leave two calls equal, so drawing from a global generator counts too.
    """
    before = _generator_states(x.device)
    with torch.no_grad():
        first, second = model(x.clone()), model(x.clone())
    equal = torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)
    return first, not equal or _generator_states(x.device) != before


def _generator_states(device: torch.device) -> list[object]:
    streams = [torch.get_rng_state()]
    if device.type == "cuda":
        streams.append(torch.cuda.get_rng_state(device))
    return [
        random.getstate(),
        [np.asarray(part).tobytes() for part in np.random.get_state()],
        [stream.numpy().tobytes() for stream in streams],
    ]
