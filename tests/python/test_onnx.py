"""`poolc.onnx`, beside ONNX Runtime."""

import subprocess
import sys

import onnx
import onnxruntime
import pytest
from support import assert_same, random

import poolc
import poolc.onnx

NETWORK = """
<ir_version: 10, opset_import: ["": 22]>
network (float[batch, 3, 11, 12] x) => (y, indices, average, norm, head) {
    r = Relu(x)
    [stem] y, indices = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 0, 1, 1], storage_order = 1>(r)
    average = AveragePool<kernel_shape = [2, 3], auto_pad = "SAME_LOWER", count_include_pad = 1>(y)
    norm = LpPool<kernel_shape = [2, 2], p = 3>(average)
    head = GlobalAveragePool(norm)
}
"""
NESTED = """
<ir_version: 10, opset_import: ["": 18, "local": 1]>
network (bool flag, float[1, 2, 8] x) => (y, z) {
    y = If<then_branch = yes () => (a) { a = GlobalMaxPool(x) },
           else_branch = no () => (b) { b = GlobalAveragePool(x) }>(flag)
    z = local.Halve(x)
}
<domain: "local", opset_import: ["": 18]>
Halve (u) => (v) { v = MaxPool<kernel_shape = [2], strides = [2]>(u) }
"""


def test_descriptions_give_the_runtimes_answers():
    model, x = onnx.parser.parse_model(NETWORK), random((2, 3, 11, 12))
    stem, *others = poolc.onnx.nodes(model, {"batch": 2})
    assert model == onnx.parser.parse_model(NETWORK)
    assert (stem.name, stem.opset) == ("stem", 22)
    y, indices = poolc.compile(stem.spec)(x.clip(0))
    results = [y]
    for node in others:
        results.append(poolc.compile(node.spec)(results[-1]))
    want = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_same((y, indices, *results[1:]), tuple(want), 1e-5)


def test_subgraphs_and_functions_are_searched():
    found = poolc.onnx.nodes(onnx.parser.parse_model(NESTED))
    assert [node.spec["op"] for node in found] == ["GlobalMaxPool", "GlobalAveragePool", "MaxPool"]
    assert all(node.spec["shape"] == [1, 2, 8] for node in found)


@pytest.mark.parametrize(("dims", "cause"), [({}, "--dim batch=SIZE"), ({"bach": 1}, "no symbolic dimension 'bach'")])
def test_symbolic_dimensions_are_named(dims, cause):
    with pytest.raises(poolc.Error, match=cause):
        poolc.onnx.nodes(onnx.parser.parse_model(NETWORK), dims)


def test_an_attribute_of_a_later_opset_is_refused():
    with pytest.raises(poolc.Error, match="no attribute 'storage_order' in opset 7"):
        poolc.onnx.nodes(onnx.parser.parse_model(NETWORK.replace("22", "7")), {"batch": 1})


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "poolc.onnx", *arguments], capture_output=True, text=True)


def test_the_command_times_each_node(tmp_path):
    onnx.save(onnx.parser.parse_model(NETWORK), tmp_path / "model.onnx")
    rows = [line.split() for line in run(tmp_path / "model.onnx", "--dim", "batch=1").stdout.splitlines()[1:]]
    assert [row[2] for row in rows] == ['"stem"', '"average"', '"norm"', '"head"']
    assert all(float(row[0]) > 0 and float(row[1]) > 0 for row in rows)


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_the_command_refuses_a_bad_file(tmp_path, content):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    result = run(tmp_path / "model.onnx")
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
