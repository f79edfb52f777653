from pathlib import Path
from typing import Annotated

import typer

from standoff.cli import stages
from standoff.cli.options import OwnCopies


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A new or empty folder, or an earlier export.")
    ],
    source: Annotated[
        Path, typer.Argument(metavar="[SOURCE]", help="A results folder, an export, or full-study.")
    ] = Path("results"),
    no_code: stages.NoCode = False,
    slim: Annotated[
        bool, typer.Option("--slim", help="Leave out the inputs, witnesses and traces.")
    ] = False,
    data: OwnCopies = None,
) -> None:
    """Turn a run into a benchmark that others can use: models, distances and witnesses."""
    from standoff.analysis.columns import counted
    from standoff.run.results.export import export

    study = export(source, output, slim=slim, data=data or ())
    models, brackets = counted(len(study.models), "model"), counted(len(study.brackets), "bracket")
    print(f"Exported {models} and {brackets} to {output}.")
