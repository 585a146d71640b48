"""The pooling nodes of an ONNX model, as descriptions.

`python -m poolc.onnx model.onnx` prints them, with each one's time in poolc and in ONNX Runtime.
"""

import argparse
import json
import os
import sys
import timeit
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from ._native import Error, compile

__all__ = ["Node", "nodes"]

_OPS = {"MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"}
_DOMAINS = {"", "ai.onnx"}


@dataclass(frozen=True)
class Node:
    """A pooling node. `poolc.compile` takes its `spec`."""

    name: str
    spec: dict[str, Any]
    opset: int
    proto: onnx.NodeProto


def nodes(model: onnx.ModelProto | str | os.PathLike[str], dims: Mapping[str, int] | None = None) -> list[Node]:
    """Lists the pooling nodes of a model, those of its subgraphs and functions too. The model is left as it is.

    `dims` sets symbolic dimensions by name. One without a name is called `INPUT:AXIS`.
    """
    source = model if isinstance(model, onnx.ModelProto) else onnx.load(model, load_external_data=False)
    if not source.HasField("graph"):
        raise Error("the model has no graph")
    model = onnx.inliner.inline_local_functions(source)
    unset = _set_dimensions(model.graph, dims or {})
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    opset = max((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), default=1)
    return [_describe(node, tensor, opset, unset) for node, tensor in _pooling_nodes(graph, {})]


def _set_dimensions(graph: onnx.GraphProto, dims: Mapping[str, int]) -> list[str]:
    """Returns the names of the inputs' dimensions that stay unknown."""
    names = []
    for value in graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_param = dim.dim_param or f"{value.name}:{axis}"
                names.append(dim.dim_param)
    if unknown := sorted(dims.keys() - set(names)):
        raise Error(f"dims: the model has no symbolic dimension {unknown[0]!r}; it has {sorted(set(names))}")
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in dims:
                dim.dim_value = dims[dim.dim_param]
    return sorted(set(names) - dims.keys())


def _pooling_nodes(graph: onnx.GraphProto, outer: dict[str, Any]) -> Iterator[tuple[onnx.NodeProto, Any]]:
    """Each comes with the type of its input, or `None`."""
    types = outer | {
        constant.name: onnx.helper.make_tensor_type_proto(constant.data_type, constant.dims).tensor_type
        for constant in graph.initializer
    }
    types |= {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output, *graph.input)}
    for node in graph.node:
        if node.op_type in _OPS and node.domain in _DOMAINS:
            yield node, types.get(node.input[0])
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _pooling_nodes(attribute.g, types)


def _describe(node: onnx.NodeProto, tensor: Any, opset: int, unset: list[str]) -> Node:
    name = node.name or node.output[0]
    dims = tensor.shape.dim if tensor is not None and tensor.HasField("shape") else None
    if dims is None or not all(dim.HasField("dim_value") for dim in dims):
        needed = [dim.dim_param for dim in dims or [] if dim.dim_param in unset] or unset
        flags = " ".join(f"--dim {dim}=SIZE" for dim in needed)
        cause = f"depends on a symbolic dimension: set {flags}, or dims in Python" if needed else "cannot be inferred"
        raise Error(f"node {name!r}: the shape of its input {cause}")

    schema = onnx.defs.get_schema(node.op_type, opset)
    defaults = [attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.name]
    attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in (*defaults, *node.attribute)}
    if strays := sorted(attrs.keys() - schema.attributes.keys()):
        raise Error(f"node {name!r}: {node.op_type} has no attribute {strays[0]!r} in opset {opset}")
    attrs = {key: value.decode() if isinstance(value, bytes) else value for key, value in sorted(attrs.items())}
    if any(node.output[1:]):
        attrs["outputs"] = 2
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = [dim.dim_value for dim in dims]
    return Node(
        name, {"framework": "onnx", "op": node.op_type, "attrs": attrs, "shape": shape, "dtype": dtype}, opset, node
    )


def _microseconds(call: Callable[[], object]) -> str:
    """The best of several runs of about 10 ms."""
    calls = max(1, int(0.01 / min(timeit.repeat(call, number=1, repeat=3))))
    return f"{min(timeit.repeat(call, number=calls, repeat=5)) / calls * 1e6:.1f}"


def _time_in_runtime(node: Node, x: Any, threads: int) -> str:
    """Of a model that holds only this node."""
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph, NotImplemented

    helper, name = onnx.helper, node.proto.input[0]
    inputs = [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)]
    outputs = [helper.make_empty_tensor_value_info(output) for output in node.proto.output if output]
    graph = helper.make_graph([node.proto], "pool", inputs, outputs)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", node.opset)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return _microseconds(lambda: session.run(None, {name: x}))
    except (Fail, InvalidGraph, NotImplemented):
        return "refused"


def _report(node: Node, threads: int) -> str:
    kernel = compile(node.spec, threads)
    x = np.random.default_rng(0).uniform(0, 100, kernel.input_shape).astype(node.spec["dtype"])
    ours, theirs = _microseconds(lambda: kernel(x)), _time_in_runtime(node, x, threads)
    return f"{ours:>10} {theirs:>16}  {json.dumps(node.name)} {json.dumps(node.spec)}"


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE")
    return name, int(size)


def _main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m poolc.onnx", description="Lists a model's pooling nodes, and times each beside ONNX Runtime."
    )
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument(
        "--dim", type=_dimension, action="append", default=[], metavar="NAME=SIZE", help="sets a symbolic dimension"
    )
    parser.add_argument("--threads", type=int, default=1, help="for both engines (default: 1)")
    arguments = parser.parse_args()
    try:
        found = nodes(arguments.model, dict(arguments.dim))
        print(f"{'poolc us':>10} {'onnxruntime us':>16}  node and description" if found else "no pooling nodes")
        for node in found:
            print(_report(node, arguments.threads), flush=True)
    except (ValueError, OSError, ImportError, MemoryError, DecodeError, onnx.shape_inference.InferenceError) as error:
        sys.exit(f"error: {arguments.model}: {error}")


if __name__ == "__main__":
    _main()
