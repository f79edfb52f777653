from pathlib import Path
from typing import Annotated

import typer

from standoff.cli import stages
from standoff.cli.options import Indices, Output, OwnCopies
from standoff.cli.output import check_output, print_table, write_table

_PRINTED = ["model", "pool", "n", "success_rate", "excess", "within_8bit", "r2", "note"]


def command(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A results folder, an export, or full-study.")
    ],
    examples: Annotated[
        list[Path],
        typer.Argument(
            metavar="EXAMPLES...",
            help="An .npz with `index` and `x` for each model, or a folder of them.",
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(help="The model that they attack. Default: the one a file is named after."),
    ] = None,
    name: Annotated[str, typer.Option(help="What the table calls your attack.")] = "submitted",
    indices: Indices = None,
    include_open: Annotated[
        bool,
        typer.Option("--include-open", help="Take an open input's upper bound for its distance."),
    ] = False,
    output: Output = None,
    details: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file for each example's outcome.")
    ] = None,
    no_code: stages.NoCode = False,
    data: OwnCopies = None,
    rows: Annotated[
        bool,
        typer.Option(
            "--rows", help="Indices count the rows of an export's inputs file, not of the dataset."
        ),
    ] = False,
) -> None:
    """Replay adversarial examples made elsewhere, and score them beside a study's pools."""
    for path in (output, details):
        check_output(path, inputs=[*examples, *source.glob("*.csv"), *source.glob("*/*.parquet")])

    from standoff.run.results.scoring import score

    scores = score(
        source,
        examples,
        model=model,
        name=name,
        indices=indices,
        include_open=include_open,
        data=data or (),
        rows=rows,
    )
    for table, path in ((scores.summary, output), (scores.examples, details)):
        if path is not None:
            write_table(table, path)
    print_table(scores.summary[_PRINTED])
