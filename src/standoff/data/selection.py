"""Choosing samples: by their indices, or evenly across labels."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from standoff.errors import StandoffError


def parse_indices(text: str | None, count: int) -> NDArray[np.int64]:
    """Read `250:275`, `3,8,21` or a mix of the two, as indices into `count` inputs. None is all."""
    chosen: dict[int, None] = {}
    parts = [part.strip() for part in (":" if text is None else text).split(",")]
    for part in filter(None, parts):
        match = re.fullmatch(r"(\d{,18})\s*(?:(:)\s*(\d{,18}))?", part)
        if not match:
            raise StandoffError(f"cannot read the indices {part!r}: write 250:275 or 3,8,21")
        start = int(match[1] or 0)
        stop = int(match[3] or count) if match[2] else start + 1
        if start >= count or stop > count:
            raise StandoffError(
                f"index {max(start, stop - 1)} is out of range: the data has {count:,} inputs"
            )
        if start >= stop:
            raise StandoffError(f"the range of indices {part} is empty")
        chosen.update(dict.fromkeys(range(start, stop)))
    if not chosen:
        raise StandoffError("no indices were given: write 250:275 or 3,8,21")
    return np.fromiter(chosen, np.int64)


def select_evenly(labels: ArrayLike, count: int, *, skip: int = 0) -> NDArray[np.int64]:
    """`count` indices from `skip` on, a label at a time in turn, so that more only adds to them."""
    remaining = np.asarray(labels)[skip:]
    if not 0 <= count <= len(remaining):
        after = f" after the first {skip:,}" if skip else ""
        raise StandoffError(
            f"cannot take {count:,} samples: the data has {len(remaining):,}{after}"
        )
    by_label = np.argsort(remaining, kind="stable")
    grouped = remaining[by_label]
    turn = np.arange(len(grouped)) - np.searchsorted(grouped, grouped)
    return skip + np.sort(by_label[np.argsort(turn, kind="stable")[:count]]).astype(np.int64)
