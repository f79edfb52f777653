from pathlib import Path
from typing import Annotated

import typer

from standoff.cli.options import Seed
from standoff.cli.output import progress_bar
from standoff.errors import StandoffError


def command(
    source: Annotated[
        Path,
        typer.Argument(metavar="SOURCE", help="A results folder, an export, full-study or UG100."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    include_open: Annotated[
        bool,
        typer.Option(
            "--include-open",
            help="Take an open input's upper bound for its distance, as the published tables do.",
        ),
    ] = False,
    seed: Seed = 0,
) -> None:
    """Make the tables, figures and report of a study, finished or not."""
    from standoff.analysis.publish import publish
    from standoff.run.results.sources import read_source

    if output.is_file():
        raise StandoffError(f"{output} is a file; -o names the folder for the tables")
    sections = publish(
        read_source(source),
        tables=output,
        figures=output / "figures",
        report=output / "report.html",
        include_open=include_open,
        seed=seed,
        progress=progress_bar,
    )
    lines = [
        *(finding for section in sections for finding in section.findings),
        *(f"Left out: {each.name}: {each.reason}." for s in sections for each in s.omitted),
        *(alert for section in sections for alert in section.alerts),
        f"Wrote {output / 'report.html'}, with its tables and figures beside it.",
    ]
    print("\n".join(lines))
