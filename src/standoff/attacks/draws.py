"""Random numbers that depend on a seed and an input's index, and not on its batch or device.

A draw is a window of one fixed table of uniform numbers, at an offset hashed from the input's seed
and a counter. That costs a copy, where a generator for each input would cost a call for each.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

_WINDOWS = 1 << 20
_PRIME = (1 << 31) - 1


def input_seeds(seed: int, salt: int, indices: list[int]) -> Tensor:
    states = [np.random.SeedSequence([seed, salt, index]).generate_state(1)[0] for index in indices]
    return torch.tensor([int(state) % _PRIME for state in states], dtype=torch.int64)


def draw(seeds: Tensor, first: int, count: int, width: int, dtype: torch.dtype) -> Tensor:
    """Draws number `first` to `first + count` of each seed, from [-1, 1]: (seeds, count, width)."""
    counters = torch.arange(first, first + count, device=seeds.device) % _PRIME
    offsets = _mix(_mix(counters) ^ seeds[:, None]) % _WINDOWS
    windows = _table(max(width, _WINDOWS), dtype, seeds.device).unfold(0, width, 1)
    return windows.index_select(0, offsets.flatten()).view(len(seeds), count, width)


def _mix(values: Tensor) -> Tensor:
    for multiplier in (0x45D9F3B, 0x119DE1F3):
        values = ((values ^ (values >> 16)) * multiplier + 1) % _PRIME
    return values


@lru_cache(maxsize=4)
def _table(width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    uniform = np.random.default_rng(0).random(_WINDOWS + width, np.float32)
    return torch.from_numpy(2 * uniform - 1).to(device, dtype)
