"""MIPVerify.jl through PyJulia. Only the solver's own process may import this."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from standoff.errors import SolverUnavailableError, StandoffError

if TYPE_CHECKING:  # NumPy loads OpenSSL, so it has to wait for Julia
    from standoff.exact.milp.job import Job, Report

_PACKAGE = Path(__file__).parents[2]
_PROJECTS = (_PACKAGE / "bundle/envs/julia", _PACKAGE.parents[1] / "envs/julia")


def start(optimizer: str) -> Callable[..., None]:
    """Start Julia, load MIPVerify with "HiGHS" or "Gurobi", and compile it on a toy."""
    if shutil.which("julia") is None:
        raise StandoffError("MIPVerify needs Julia 1.12: micromamba install -c conda-forge julia")
    default = next((folder for folder in _PROJECTS if folder.is_dir()), "@.")
    project = os.environ.setdefault("JULIA_PROJECT", str(default))
    try:
        from julia.api import Julia, JuliaInfo

        # PyCall's compiled cache does not work under a statically linked Python.
        julia = Julia(compiled_modules=JuliaInfo.load().is_compatible_python())
        julia.eval(f"import {optimizer}")
        prepare = julia.eval("path -> Base.include(Main, path)")(
            str(Path(__file__).with_suffix(".jl"))
        )
        search = prepare(optimizer)
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise SolverUnavailableError(
            f"Julia did not start ({cause}); set it up with: PYTHON=$(which python) "
            f"julia --project={project} -e 'using Pkg; Pkg.instantiate(); Pkg.build(\"PyCall\")'"
        ) from None

    def run(job: "Job", report: "Report") -> None:
        from standoff.exact.milp.job import Progress

        point, bound = search(_as_plain_data(job))
        report(Progress(point, bound))

    return run


def _as_plain_data(job: "Job") -> dict[str, Any]:
    """Arrays and numbers, with positions and classes counted from 1."""
    from standoff.exact.milp.job import SOLVER_GAP

    def layer(weights: Any, biases: Any, rectified: Any) -> dict[str, Any]:
        return {
            "starts": weights.indptr.astype(int) + 1,
            "columns": weights.indices.astype(int) + 1,
            "weights": weights.data,
            "biases": biases,
            "rectified": rectified.astype(int),
        }

    graph = job.graph
    layers = [layer(graph.weights[k], graph.biases[k], graph.rectified[k]) for k in graph.layers]
    layers.append(layer(graph.logit_weights, graph.logit_biases, 0 * graph.logit_biases))
    return {
        "layers": tuple(layers),
        "x": job.x,
        "low": job.low,
        "high": job.high,
        "class": 1 + int(job.prediction if job.target is None else job.target),
        "targeted": job.target is not None,
        "closest": job.goal == "distance",
        "gap": SOLVER_GAP,
        "tightening": job.tightening.method,
        "tightening_seconds": job.tightening.seconds,
        "tightening_gaps": (job.tightening.relative_gap, job.tightening.absolute_gap),
        "seconds": job.seconds,
        "deadline": time.time() + job.seconds_left,
    }
