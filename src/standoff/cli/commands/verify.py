"""`standoff verify`"""

from pathlib import Path
from typing import Annotated

import typer

from standoff.cli import options
from standoff.errors import StandoffError


def command(
    network: Annotated[Path, typer.Argument(metavar="NETWORK", help="An ONNX file.")],
    specification: Annotated[
        Path, typer.Argument(metavar="PROPERTY", help="A VNN-LIB file of local robustness.")
    ],
    solver: options.Solver = options.SolverName.native,
    time_limit: options.TimeLimit = 60,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The result file. Default: print all of it."),
    ] = None,
) -> None:
    """Answer a VNN-LIB property as in VNN-COMP: sat with a counterexample, unsat or timeout."""
    from standoff.data.atomic import write_atomically
    from standoff.data.text import read_text
    from standoff.exact.vnnlib import parse_property

    if network.suffix.lower() != ".onnx":
        raise StandoffError(f"{network}: the network must be an .onnx file")
    question = parse_property(read_text(specification))

    from standoff.exact.verification import verify
    from standoff.models.loading import load_model
    from standoff.models.onnx_reading import load_onnx

    model = load_model(network)
    shape = getattr(model, "input_shape", None) or question.low.shape
    answer = verify(model, shape, question, solver=solver.value, time_limit=time_limit)
    report = answer.report(load_onnx(network, keep_softmax=True), shape)
    if output:
        write_atomically(output, report.encode())
    typer.echo(answer.result if output else report.rstrip())
