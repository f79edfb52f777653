"""Shortens the start and the end of a process of standoff's own. Never for a user's program."""

import atexit
import gc


def spare_full_collections() -> None:
    """Importing torch sets off pass after pass over all objects: a quarter of a job's start."""
    youngest, middle, _ = gc.get_threshold()
    gc.set_threshold(youngest, middle, 1000)
    atexit.register(gc.freeze)
