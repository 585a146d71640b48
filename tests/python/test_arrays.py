"""Arrays as they come: views, DLPack tensors, and outputs that must be refused."""

import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided
from support import STEM, assert_same, random

import poolc

SPEC = {**STEM, "stride": 1}
KERNEL = poolc.compile(SPEC)
X = random(SPEC["shape"])
Y = poolc.interpret(SPEC, X)


def misaligned():
    return np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)


def packed_field():
    return np.zeros(X.shape, [("tag", np.uint8), ("value", np.float32)])["value"]


VIEWS = {
    "fortran": lambda: np.zeros(X.shape, np.float32, order="F"),
    "channels last": lambda: np.zeros((2, 12, 14, 3), np.float32).transpose(0, 3, 1, 2),
    "pitched": lambda: np.zeros((2, 5, 12, 20), np.float32)[:, 1:4, :, 3:17],
    "stepped": lambda: np.zeros((2, 3, 24, 42), np.float32)[:, :, ::2, ::3],
    "reversed": lambda: np.zeros(X.shape, np.float32)[::-1, :, ::-1, ::-1],
    "misaligned": misaligned,
}
COPIED = {"swapped": lambda: np.zeros(X.shape, np.dtype(np.float32).newbyteorder()), "packed field": packed_field}


@pytest.mark.parametrize("name", [*VIEWS, *COPIED])
def test_any_input_gives_the_dense_answer(name):
    x = (VIEWS | COPIED)[name]()
    x[...] = X
    x.flags.writeable = False
    assert_same(KERNEL(x), Y)
    assert_same(poolc.max_pool(x, 3, stride=1, pad=1, layout="NCHW"), Y)
    assert_same(poolc.interpret(SPEC, x), Y)


def test_broadcast_input():
    x = np.broadcast_to(X[:1, :, :1], X.shape)
    assert_same(KERNEL(x), KERNEL(x.copy()))


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_as_out_is_filled_and_its_gaps_are_not(name):
    out = VIEWS[name]()
    KERNEL(X, out=out)
    assert_same(out, Y)
    out[...] = 0
    assert out.base is None or not out.base.any()


def test_views_are_not_copied_and_keep_their_order():
    x = random((1, 256, 256, 16)).transpose(0, 3, 1, 2)[:, :, 8:]
    tracemalloc.start()
    y = poolc.max_pool(x, 4, layout="NCHW")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous


def read_only():
    out = np.zeros_like(Y)
    out.flags.writeable = False
    return out


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (read_only, "read-only"),
        (COPIED["swapped"], "byte order"),
        (packed_field, "whole elements"),
        (lambda: as_strided(np.zeros_like(Y), strides=(0, 672, 56, 4)), "overlap itself"),
        (lambda: as_strided(np.zeros_like(Y), strides=(2016, 672, 52, 4)), "overlap itself"),
        (lambda: torch.zeros(1).expand(Y.shape), "overlap itself"),
        (lambda: np.zeros(Y.shape), "dtype f64"),
        (lambda: np.zeros_like(Y[:1]), "shape"),
        (lambda: np.zeros_like(Y).tolist(), "must be an array"),
    ],
)
def test_bad_outputs_are_refused_and_left_alone(make, cause):
    out = make()
    with pytest.raises(poolc.Error, match=cause):
        KERNEL(X, out=out)
    with pytest.raises(poolc.Error, match=cause):
        poolc.max_pool(X, 3, stride=1, pad=1, layout="NCHW", out=out)
    assert not np.asarray(out).any()


@pytest.mark.parametrize("shift", [0, 1, X.size - 1])
def test_an_output_that_overlaps_the_input_is_refused(shift):
    memory = random(2 * X.size)
    x, out = memory[: X.size].reshape(X.shape), memory[shift : shift + X.size].reshape(X.shape)
    for target in (out, out[::-1], torch.from_numpy(out)):
        with pytest.raises(poolc.Error, match="overlap"):
            KERNEL(x, out=target)
    assert_same(memory, random(2 * X.size))


def test_outputs_that_overlap_each_other_are_refused():
    x, out = random(8, np.int64), np.zeros(4, np.int64)
    with pytest.raises(poolc.Error, match="overlap"):
        poolc.max_pool(x, 2, indices=True, out=(out, out))


def test_halves_of_one_concatenation_do_not_overlap():
    both = np.concatenate([X, np.zeros_like(X)], axis=1)
    KERNEL(both[:, :3], out=both[:, 3:])
    assert_same(both, np.concatenate([X, Y], axis=1))


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (X[:1], "shape"),
        (X[0], "shape"),
        (X.astype(np.float64), "dtype f64"),
        (X.astype(np.complex64), "complex64"),
        (X.astype(object), "object"),
        (np.ma.masked_less(X, 0), "masked"),
        ("text", "dtype"),
        (None, "dtype"),
        (torch.zeros(X.shape, dtype=torch.complex64), "dtype"),
        (torch.zeros(X.shape, device="meta"), "^x: .* meta$"),
        (torch.zeros(X.shape, requires_grad=True), "gradient"),
        (torch.zeros(X.shape, dtype=torch.complex64).conj().imag, "negat"),
    ],
)
def test_bad_inputs_name_the_cause(x, cause):
    with pytest.raises(poolc.Error, match=cause):
        KERNEL(x)


def test_dlpack_tensors_are_read_and_written_in_place():
    x = torch.from_numpy(X).contiguous(memory_format=torch.channels_last)
    assert_same(KERNEL(x), Y)
    out = torch.empty(Y.shape, dtype=torch.bfloat16)
    assert poolc.compile({**SPEC, "dtype": "bf16"})(x.bfloat16(), out=out) is out
    assert_same(out.float().numpy(), Y)
    assert_same(poolc.interpret({**SPEC, "dtype": "bf16"}, x.bfloat16()).astype(np.float32), Y)


def test_a_read_only_dlpack_export_is_not_written():
    class Exporter:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert_same(KERNEL(Exporter(X)), Y)
    with pytest.raises(poolc.Error, match="read-only"):
        KERNEL(X, out=Exporter(read_only()))


def test_an_output_too_large_to_allocate_is_an_error():
    with pytest.raises((poolc.Error, MemoryError)):
        poolc.max_pool(np.zeros((1, 1), np.uint8), 1, pad=[2**39, 63])


def test_a_large_results_memory_is_reused_only_once_no_view_of_it_is_left():
    x = np.arange(1 << 22, dtype=np.float32)
    block = weakref.ref(poolc.max_pool(x, 1).base)
    assert poolc.max_pool(x, 1).base is block()
    poolc.cache_clear()
    assert block() is None
    held = [poolc.max_pool(x + n, 1)[:4] for n in range(4)]
    np.testing.assert_array_equal(held, [x[:4] + n for n in range(4)])
