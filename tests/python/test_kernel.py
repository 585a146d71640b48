"""`compile`, `interpret` and `infer`."""

import json
import pickle

import numpy as np
import pytest
from support import DTYPES, STEM, assert_same, random

import poolc


def test_known_values():
    kernel = poolc.compile('{"op": "max", "shape": [2, 4], "kernel": 2, "indices": true}')
    y, indices = kernel(np.array([[1, 2, 3, 4], [8, 7, 6, np.nan]], np.float32))
    np.testing.assert_array_equal(y, [[8, np.nan]])
    np.testing.assert_array_equal(indices, [[4, 7]])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["max", "avg", "sum"])
def test_every_dtype_matches_the_interpreter(op, dtype):
    spec, x = (
        {**STEM, "op": op, "dtype": dtype, "divisor": 4 if op == "avg" else None},
        random(STEM["shape"], DTYPES[dtype]),
    )
    assert_same(poolc.compile(spec)(x), poolc.interpret(spec, x))


def test_out_is_filled_and_returned():
    spec, x = {**STEM, "indices": True}, random(STEM["shape"])
    kernel = poolc.compile(spec, target="cranelift")
    out = np.empty(kernel.output_shape, np.float32), np.empty(kernel.output_shape, np.int64)
    assert kernel(x, out=out) is out
    assert_same(out, poolc.interpret(spec, x))
    with pytest.raises(poolc.Error, match=r"tuple \(y, indices\)"):
        kernel(x, out=out[0])


@pytest.mark.parametrize(
    "keys",
    [{"op": "max"}, {"op": "avg", "border": "reflect"}, {"op": "sum"}, {"op": "lp", "p": 2.5}],
    ids=lambda keys: keys["op"],
)
def test_backward_matches_finite_differences(keys):
    spec = {**STEM, "shape": [1, 2, 5, 6], "dtype": "f64", **keys}
    kernel, rng = poolc.compile(spec), np.random.default_rng(0)
    x, dy = rng.normal(size=kernel.input_shape), rng.normal(size=kernel.output_shape)
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = np.array([np.vdot(dy, kernel(x + step) - kernel(x - step)) / 2e-6 for step in steps]).reshape(x.shape)
    assert_same(kernel.backward(dy, x=x), slopes, 1e-7)
    assert_same(poolc.interpret(spec, x, dy), slopes, 1e-7)


def test_backward_takes_indices_and_checks_them():
    kernel, x = poolc.compile({**STEM, "indices": True}), random(STEM["shape"])
    dy, indices = kernel(x)
    assert_same(kernel.backward(dy, indices=indices), kernel.backward(dy, x=x))
    assert not kernel.backward(dy, indices=np.full_like(indices, -1)).any()
    with pytest.raises(poolc.Error, match="needs x or indices"):
        kernel.backward(dy)
    for bad in (-2, 12 * 14, 2**62):
        with pytest.raises(poolc.Error, match="index"):
            kernel.backward(dy, indices=np.full_like(indices, bad))


def test_infer_takes_unknown_extents_and_rank():
    inferred = poolc.infer({**STEM, "shape": [None, 3, 7, None], "pad": "same"})
    assert inferred == {"shape": [None, 3, 4, None], "pads_begin": [1, None], "pads_end": [1, None]}
    assert poolc.infer({"op": "max", "shape": None, "kernel": 2})["shape"] is None


def test_descriptions_take_numpy_values():
    spec = {"op": "lp", "shape": np.array([4]), "kernel": np.int8(2), "dtype": np.float64, "p": np.inf}
    np.testing.assert_array_equal(poolc.compile(spec)(np.array([1.0, -2, 4, 3])), [2, 4])


def circular():
    cycle = []
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({**STEM, "stride": 0}, "stride: .* got 0"),
        ({**STEM, "strides": 2}, "did you mean stride"),
        ({**STEM, "kernel": 99}, "kernel: 99 spans"),
        ({**STEM, "kernel": 2**70}, "limit"),
        ({**STEM, "kernel": 10**400}, "too large"),
        ({**STEM, "kernel": object()}, "cannot hold"),
        ({**STEM, "kernel": [[[0] * 10**4] * 10**4] * 10**4}, "1 MiB"),
        ({**STEM, "kernel": circular()}, "nests"),
        ({**STEM, "op": "\ud800"}, "surrogate"),
        ({**STEM, "dtype": np.complex64}, "complex64"),
        ({**STEM, "shape": [None, 3, 8, 8]}, "unknown"),
        ("{", "invalid JSON"),
        (None, "JSON object"),
    ],
)
def test_bad_descriptions_name_the_cause(spec, cause):
    with pytest.raises(poolc.Error, match=cause):
        poolc.compile(spec)


@pytest.mark.parametrize(("options", "cause"), [({"threads": 0}, "threads"), ({"target": "z80"}, "z80")])
def test_bad_options_name_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        poolc.compile(STEM, **options)


def test_pickles_as_its_description():
    kernel, x = poolc.compile(STEM, threads=1, target="cranelift"), random(STEM["shape"])
    for copy in (pickle.loads(pickle.dumps(kernel)), eval(repr(kernel))):
        assert (copy.spec, repr(copy)) == (STEM, repr(kernel))
        assert_same(copy(x), kernel(x))
    assert "threads=1, target='cranelift'" in repr(kernel)


def test_shows_its_ir_schedule_and_code():
    kernel = poolc.compile(STEM)
    assert "pool" in kernel.ir("input")
    assert kernel.ir() != kernel.ir("input")
    assert "ret" in kernel.assembly()
    assert isinstance(json.loads(kernel.schedule), dict)
    with pytest.raises(poolc.Error, match="vectorise"):
        kernel.ir("no such pass")
