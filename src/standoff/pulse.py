"""Signs of progress, by which a worker's watcher tells slow work from a hang."""

import time
from collections.abc import Callable

_listener: Callable[[], None] | None = None
_interval = _next = 0.0


def beat() -> None:
    """Cheap enough for every call of a model."""
    global _next
    if _listener and (now := time.monotonic()) >= _next:
        _next = now + _interval
        _listener()


def listen(listener: Callable[[], None], interval: float = 0.0) -> None:
    """Tell `listener` of this process's beats, at most once in `interval` seconds."""
    global _listener, _interval, _next
    _listener, _interval, _next = listener, interval, 0.0
