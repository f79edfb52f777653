"""An ONNX file as a differentiable torch module that takes any batch size."""

import dataclasses
import inspect
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from torch import Tensor, nn

from standoff.errors import StandoffError, UnsupportedModelError
from standoff.models.onnx_operators import OPERATORS, bounded

MAX_NODES = 100_000

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_RESHAPES = ("Identity", "Flatten", "Reshape", "Squeeze", "Cast")
_FAILURES = (RuntimeError, IndexError, KeyError, TypeError, ValueError, ZeroDivisionError)


@dataclasses.dataclass(frozen=True)
class Node:
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def run(self, values: dict[str, Any]) -> None:
        result = OPERATORS[self.operator](
            *[values[name] for name in self.inputs], **self.attributes
        )
        if self.operator == "Split":
            values.update(zip(self.outputs, result, strict=True))
        else:
            values[self.outputs[0]] = result


class OnnxModule(nn.Module):
    """Runs the nodes in order, from the value named `source` to the one named `result`."""

    def __init__(
        self,
        nodes: list[Node],
        constants: dict[str, Tensor],
        source: str,
        result: str,
        input_shape: tuple[int, ...] | None = None,
        rigid_shape: tuple[int, ...] | None = None,
    ) -> None:
        """A graph that works for one shape of batch only has that as its `rigid_shape`."""
        super().__init__()
        self.nodes, self.source, self.result = nodes, source, result
        self.input_shape, self.rigid_shape = input_shape, rigid_shape
        self.integers: dict[str, Tensor | None] = {}
        self.weight_names: dict[str, str] = {}
        for name in dict.fromkeys([*(name for node in nodes for name in node.inputs), result]):
            if constants.get(name) is not None and constants[name].is_floating_point():
                key = f"{name.replace('.', '_')}:{len(self.weight_names)}"
                self.register_parameter(key, nn.Parameter(constants[name].contiguous(), False))
                self.weight_names[name] = key
            elif name in constants:
                self.integers[name] = constants[name]

    def forward(self, x: Tensor) -> Tensor:
        if self.rigid_shape is None:
            return self.evaluate(x)
        rows = []
        for single in x:
            filled = single.expand(self.rigid_shape)
            rows.append(self.evaluate(filled).reshape(filled.numel() // single.numel(), -1)[0])
        return torch.stack(rows)

    def evaluate(self, x: Tensor) -> Tensor:
        values: dict[str, Any] = {**self.integers, self.source: x}
        for name, key in self.weight_names.items():
            values[name] = self._parameters[key]
        for node in self.nodes:
            node.run(values)
        output: Tensor = values[self.result]
        return output.flatten(1) if output.ndim > 2 else output

    def extra_repr(self) -> str:
        integers = {
            name: value.tolist() for name, value in self.integers.items() if value is not None
        }
        return "\n".join([*map(str, self.nodes), str(integers), self.result])


def load_onnx(path: Path, *, keep_softmax: bool = False) -> OnnxModule:
    try:
        model = onnx.load(path, format="protobuf")
        return _convert(model, keep_softmax)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise StandoffError(f"{path} is not a usable ONNX file: {_first_line(error)}") from None
    except _FAILURES as error:
        raise StandoffError(f"{path} is not a valid network: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _convert(model: onnx.ModelProto, keep_softmax: bool) -> OnnxModule:
    graph = model.graph
    if len(graph.node) > MAX_NODES:
        raise StandoffError(f"the model has more than {MAX_NODES:,} ONNX nodes")
    constants: dict[str, Any] = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
    constants[""] = None  # the name of an input that is left out
    inputs = [value for value in graph.input if value.name not in constants]
    outputs = [value for value in graph.output if value.type.tensor_type.elem_type in _FLOATS]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in _FLOATS or not outputs:
        raise ValueError("it must have one float32 input and a float32 output of logits")
    source, result = inputs[0].name, outputs[0].name
    declared = tuple(max(size.dim_value, 0) for size in inputs[0].type.tensor_type.shape.dim)
    input_shape = declared[1:] or declared
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")),
        default=0,
    )

    nodes = _fold_constants(
        [_node(proto, opset) for proto in _needed_nodes(graph, result)], constants
    )
    if not (input_shape and all(input_shape)):
        nodes = nodes if keep_softmax else _without_softmax(nodes, result, one_logit=False)
        return OnnxModule(nodes, constants, source, result)

    rigid_shape = (declared[0] or 1, *input_shape) if len(declared) > 1 else declared
    rigid = OnnxModule(nodes, constants, source, result, input_shape, rigid_shape)
    generator = torch.Generator().manual_seed(0)
    probes = torch.rand(3, *bounded(rigid_shape)[-len(input_shape) :], generator=generator)
    if not keep_softmax:
        rigid.nodes = _without_softmax(nodes, result, one_logit=rigid(probes[:1]).shape[1] == 1)
    nodes = [_any_batch(node, constants, rigid_shape[0]) for node in rigid.nodes]
    batched = OnnxModule(nodes, constants, source, result, input_shape)
    return batched if _same_outputs(batched, rigid, probes) else rigid


def _fold_constants(nodes: list[Node], constants: dict[str, Any]) -> list[Node]:
    """Run the nodes that do not depend on the input now, and return the others."""
    remaining = []
    for node in nodes:
        if all(name in constants for name in node.inputs):
            node.run(constants)
        else:
            remaining.append(node)
    return remaining


def _needed_nodes(graph: onnx.GraphProto, result: str) -> list[onnx.NodeProto]:
    needed, nodes = {result}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def _tensor(proto: onnx.TensorProto) -> Tensor:
    tensor = torch.from_numpy(numpy_helper.to_array(proto).copy())
    return tensor.float() if tensor.is_floating_point() else tensor


def _node(proto: onnx.NodeProto, opset: int) -> Node:
    operator = proto.op_type
    if operator not in OPERATORS or proto.domain not in ("", "ai.onnx"):
        raise UnsupportedModelError(
            f"the ONNX operator {operator} is not supported; "
            "`attack` takes any torch model as module:factory"
        )
    attributes = {}
    parameters = inspect.signature(OPERATORS[operator]).parameters
    for attribute in proto.attribute:
        name, value = attribute.name.lower(), onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value = _tensor(value)
        elif operator == "Constant":
            name, value = "value", torch.tensor(value)
        if name not in parameters:
            raise UnsupportedModelError(
                f"the ONNX attribute {attribute.name} of {operator} is not supported"
            )
        attributes[name] = value.decode() if isinstance(value, bytes) else value
    if operator == "Split":
        attributes["num_outputs"] = len(proto.output)
    if operator.endswith("Softmax") and opset < 13:
        attributes.setdefault("axis", 1)
    return Node(operator, tuple(proto.input), tuple(proto.output), attributes)


def _without_softmax(nodes: list[Node], result: str, *, one_logit: bool) -> list[Node]:
    """Drop a last step from logits to probabilities: it keeps the class, and hides gradients."""
    endings = ["Sigmoid"] if one_logit else ["Softmax", "LogSoftmax"]
    for node in reversed(nodes):
        if result not in node.outputs:
            continue
        if node.operator in endings:
            identity = Node("Identity", node.inputs, node.outputs, {})
            return [identity if other is node else other for other in nodes]
        if node.operator not in _RESHAPES:
            break
        result = node.inputs[0]
    return nodes


def _any_batch(node: Node, constants: dict[str, Tensor], batch: int) -> Node:
    """Let a Reshape that names the batch size keep the size that it is given instead."""
    if node.operator != "Reshape" or node.inputs[1] not in constants:
        return node
    shape = constants[node.inputs[1]].tolist()
    if shape[:1] != [batch]:
        return node
    return Node("Reshape", node.inputs[:1], node.outputs, {"shape": [0, *shape[1:]]})


def _same_outputs(batched: OnnxModule, rigid: OnnxModule, probes: Tensor) -> bool:
    expected = rigid(probes)
    tolerance = 1e-4 * float(expected.nan_to_num().abs().max())
    try:
        return all(
            torch.allclose(
                batched(probes[:count]).view(count, expected.shape[1]),
                expected[:count],
                0,
                tolerance,
                equal_nan=True,
            )
            for count in (1, len(probes))
        )
    except _FAILURES:
        return False
