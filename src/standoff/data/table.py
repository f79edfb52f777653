"""A CSV file with a row for each input and a column of labels."""

import csv
import io
import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standoff.errors import StandoffError

LABEL_NAMES = ("label", "labels", "class", "target", "y")

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


def _find_header(path: Path, text: str, wanted: tuple[str, ...]) -> tuple[int, str]:
    """Where the first line that names the label column starts, and what separates its fields."""
    offset = 0
    for line in itertools.islice(io.StringIO(text), _LINES_ABOVE_HEADER):
        for separator in _SEPARATORS:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [field.strip().lower() for field in fields if field.strip()]
            if len(names) > 1 and set(names) & set(wanted):
                return offset, separator
        offset += len(line)
    raise StandoffError(f"{path} needs a header with a column named {' or '.join(wanted)}")


def read_csv(path: Path, label_column: str | None) -> tuple[NDArray[np.float64], NDArray[Any]]:
    wanted = (label_column.strip().lower(),) if label_column else LABEL_NAMES
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise StandoffError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    offset, separator = _find_header(path, text, wanted)
    body = text[offset:]
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(
                io.StringIO(body),
                sep=separator,
                # Where commas do not separate fields, spreadsheets write them for the point.
                decimal="," if separator != "," and "," in body.partition("\n")[2] else ".",
                index_col=False,
                skipinitialspace=True,
                keep_default_na=False,  # "None" and "NA" may be classes
                na_values=[""],
                skip_blank_lines=False,
                low_memory=False,
            )
    except pd.errors.ParserWarning:
        raise StandoffError(f"{path} has rows with more fields than its header") from None
    table.index += text.count("\n", 0, offset) + 2  # line numbers
    table = table.dropna(how="all").rename(columns=lambda name: str(name).strip())
    # A column without a name is a saved row index, or follows a trailing separator.
    table = table.loc[:, ~table.columns.str.startswith("Unnamed: ")]
    found = [
        name
        for name in table.columns
        if name.lower().partition(".")[0] in wanted or name.lower() in wanted
    ]
    if len(found) > 1:
        found = [name for name in found if name.lower() != "y"]  # then y is a coordinate
    if len(found) != 1:
        raise StandoffError(f"{path} has several columns that could hold the labels: keep one")

    labels = table.pop(found[0])
    features = table.apply(pd.to_numeric, errors="coerce")
    rows, columns = np.nonzero(np.column_stack([features.isna(), labels.isna()]))
    if rows.size:
        column = [*(table[name] for name in table), labels][columns[0]]
        cell = column.iloc[rows[0]]
        fault = "is empty" if pd.isna(cell) else f"holds {str(cell)[:30]!r}, which is not a number"
        raise StandoffError(f"{path}, line {table.index[rows[0]]}: column {column.name} {fault}")
    named = not pd.api.types.is_numeric_dtype(labels)
    return features.to_numpy(np.float64), np.asarray(
        labels.astype(str).str.strip().tolist() if named else labels
    )
