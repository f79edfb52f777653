import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standoff.data.selection import parse_indices, select_evenly
from standoff.errors import StandoffError


@pytest.mark.parametrize(
    ("text", "indices"),
    [
        ("1:3", [1, 2]),
        ("3, 0,3,", [3, 0]),
        (":2,4", [0, 1, 4]),
        ("3:", [3, 4]),
        (None, [*range(5)]),
    ],
)
def test_indices(text, indices):
    assert parse_indices(text, 5).tolist() == indices


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5", "index 5 is out of range"),
        ("0:999999999999", "out of range"),
        ("3:3", "empty"),
        ("-1", "cannot read"),
        ("1-3", "cannot read"),
        ("", "no indices"),
    ],
)
def test_bad_indices(text, cause):
    with pytest.raises(StandoffError, match=cause):
        parse_indices(text, 5)


@settings(max_examples=25)
@given(st.lists(st.integers(0, 3), min_size=3, max_size=20), st.integers(0, 2))
def test_selection_is_even_and_only_grows(labels, skip):
    labels, before = np.array(labels), set()
    available = np.bincount(labels[skip:], minlength=4)
    for count in range(1, len(labels) - skip + 1):
        chosen = select_evenly(labels, count, skip=skip)
        assert before < set(chosen) <= set(range(skip, len(labels)))
        assert len(chosen) == count
        taken = np.bincount(labels[chosen], minlength=4)
        assert ((taken >= taken.max() - 1) | (taken == available)).all()
        before = set(chosen)


def test_too_many_samples():
    with pytest.raises(StandoffError, match="has 2 after the first 1"):
        select_evenly([0, 1, 0], 3, skip=1)
