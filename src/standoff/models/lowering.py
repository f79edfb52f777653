"""From any piecewise-linear torch module to the graph that solvers read."""

import contextlib
import copy

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from standoff.errors import StandoffError
from standoff.models.affine import GraphBuilder, refuse
from standoff.models.graph import ReluGraph
from standoff.models.inspection import check_finite, evaluating, like_weights
from standoff.models.tracing import ExportGuard, SizeGuard, Tracer

# Of the largest logit: well above the rounding of float32, and far below any mistake.
TOLERANCE = 1e-4


def to_graph(model: nn.Module, input_shape: tuple[int, ...]) -> ReluGraph:
    """The model in eval mode as a graph, which is checked against the model's own outputs."""
    check_finite(model)
    builder = GraphBuilder((1, *input_shape))
    with evaluating(model), torch.inference_mode(False), torch.no_grad():
        probes = like_weights(model, _probes(input_shape))
        with SizeGuard():
            model(probes[:1].clone())
        x = probes[:1].clone()
        tracer = Tracer(builder, x)
        with tracer, ExportGuard(tracer):
            output = model(x)
        if not (isinstance(output, Tensor) and output.ndim == 2 and output.shape[1] > 1):
            raise StandoffError("the model must return one row of at least two logits an input")
        logits, softmax = tracer.logits(output)
        graph = builder.finish(logits)
        numbers = (graph.weights.data, graph.biases, graph.logit_weights.data, graph.logit_biases)
        if not all(np.isfinite(part).all() for part in numbers):
            raise StandoffError("the model computes NaN or infinite values")
        if _agree(graph, model, probes, softmax):
            return graph
        # A badly scaled model may differ from its own graph by rounding alone.
        with contextlib.suppress(RuntimeError):
            if _agree(graph, copy.deepcopy(model).double(), probes.double(), softmax):
                return graph
    raise refuse("the model's outputs are not those of the operators that it was seen to run")


def _probes(shape: tuple[int, ...]) -> Tensor:
    """Inputs in the unit box, and at the scales of normalised and of raw features."""
    generator = torch.Generator().manual_seed(0)
    inside = torch.rand(3, *shape, generator=generator)
    around = torch.randn(1, *shape, generator=generator)
    return torch.cat([inside, around, 30 * around])


def _agree(graph: ReluGraph, model: nn.Module, probes: Tensor, softmax: str | None) -> bool:
    theirs = torch.cat([model(probe[None].clone()) for probe in probes]).double().cpu().numpy()
    ours = graph.logits(probes.cpu().numpy())
    scale = np.abs(ours).max(axis=1, keepdims=True)
    if softmax:
        ours = (special.log_softmax if "log" in softmax else special.softmax)(ours, axis=1)
        scale += 1
    return bool((np.abs(ours - theirs) <= TOLERANCE * scale).all())
