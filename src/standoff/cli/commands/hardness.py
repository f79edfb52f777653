"""`standoff hardness`"""

from pathlib import Path
from typing import Annotated

import typer

from standoff.errors import StandoffError


def command(
    formula: Annotated[Path, typer.Argument(metavar="FORMULA", help="A DIMACS CNF file.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The .onnx file. Its input goes beside it, as .npz."),
    ],
) -> None:
    """Turn a 3-CNF formula into a network that can be attacked only if it is satisfiable."""
    if output.suffix.lower() != ".onnx":
        raise StandoffError(f"{output}: the network is written to an .onnx file")

    import io
    import shlex

    import numpy as np

    from standoff.data.atomic import write_atomically
    from standoff.data.text import read_text
    from standoff.exact.hardness import CENTRE, FormulaNetwork, parse_dimacs
    from standoff.models.saving import export_onnx

    network = FormulaNetwork(parse_dimacs(read_text(formula)))
    export_onnx(network, output)
    data, content = output.with_suffix(".npz"), io.BytesIO()
    np.savez(content, x=np.full((1, *network.input_shape), CENTRE, np.float32), y=[0])
    write_atomically(data, content.getvalue())
    decide = shlex.join(["standoff", "exact", str(output), str(data)])
    typer.echo(f"Wrote {output} and {data}. The formula is unsatisfiable if this says unreachable:")
    typer.echo(f"  {decide}")
