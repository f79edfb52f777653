"""CSV in which a user's text stays text."""

import pandas as pd


def as_csv(frame: pd.DataFrame, *, header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.rename(columns=_defuse)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_defuse)
    return safe.to_csv(header=header, index=False, lineterminator="\n").encode()


def _defuse(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = " ".join(value.splitlines())
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
