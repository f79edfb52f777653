"""What the package raises and warns with."""


class StandoffError(Exception):
    """Input that cannot be used. The message is one line that names the cause."""


class UnsupportedModelError(StandoffError):
    """A model that cannot be solved exactly, though it may still be attacked."""


class SolverUnavailableError(StandoffError):
    """A solver could not start for now (no licence free, Julia failed); the input is untouched."""


class StandoffWarning(UserWarning):
    """A result that is likely to mislead."""
