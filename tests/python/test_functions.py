"""`max_pool` and its kin, and the cache behind them."""

import numpy as np
import pytest
from support import assert_same, random

import poolc


@pytest.mark.parametrize(
    ("function", "reduce"),
    [
        (poolc.max_pool, np.max),
        (poolc.min_pool, np.min),
        (poolc.avg_pool, np.mean),
        (poolc.sum_pool, np.sum),
        (poolc.lp_pool, np.linalg.norm),
    ],
)
def test_functions_match_numpy(function, reduce):
    x = random((9, 11))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "reflect"), (3, 2))[::2, ::2]
    assert_same(function(x, (3, 2), stride=2, pad=1, border="reflect"), reduce(windows, axis=(2, 3)), 1e-6)


def test_lists_and_empty_arrays():
    np.testing.assert_array_equal(poolc.sum_pool([1, 2, 3, 4], 2), [3, 7])
    assert poolc.max_pool(np.zeros((0, 3, 8)), 2, layout="NCW").shape == (0, 3, 4)
    assert poolc.max_pool(np.zeros((5, 3, 0)), 2, layout="NCW").shape == (5, 3, 0)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"padding": 1}, "padding: unknown key"),
        ({"op": "min"}, "given twice"),
        ({"dtype": "f64"}, "dtype f32"),
        ({"shape": [5, 4]}, "description says"),
        ({"layout": "NCHW"}, "rank 4"),
        ({"threads": -1}, "threads"),
    ],
)
def test_bad_keys_name_the_cause(keys, cause):
    with pytest.raises(poolc.Error, match=cause):
        poolc.max_pool(random((4, 4)), 2, **keys)


def test_a_scalar_is_refused():
    with pytest.raises(poolc.Error, match="rank 0"):
        poolc.max_pool(1.0, 1)


@pytest.mark.parametrize("sample", [(3, 16, 16), (2, 4, 4)])
def test_a_new_batch_size_adds_no_kernel(sample):
    poolc.cache_clear()
    keys = {"layout": "NCHW", "kernel": 3, "stride": 2, "pad": 1, "indices": True}
    for batch in (3, 1, 0, 2, 100):
        x = random((batch, *sample))
        assert_same(poolc.max_pool(x, **keys), poolc.interpret({"op": "max", **keys}, x))
    assert poolc.cache_size() == 1


@pytest.mark.parametrize("order", "CF")
def test_many_short_samples(order):
    for batch in (1000, 70_000, 70_001, 5):
        x = random((batch, 4)).copy(order)
        assert_same(poolc.max_pool(x, 2, layout="NW"), x.reshape(batch, 2, 2).max(2))


def test_a_pooled_first_axis_is_no_batch():
    for rows in (4, 6):
        x = random((rows, 300))
        assert_same(poolc.max_pool(x, [2, 1]), x.reshape(-1, 2, 300).max(1))


def test_the_cache_is_bounded():
    for width in range(2, 300):
        assert poolc.sum_pool(np.ones(width), "global") == width
    assert poolc.cache_size() == 256


def test_max_unpool():
    x = np.array([[1, 5, 2, 0, 9], [3, 4, 8, 6, 9]], np.float32)
    y, indices = poolc.max_pool(x, 2, indices=True)
    np.testing.assert_array_equal(poolc.max_unpool(y, indices, 2, shape=x.shape), [[0, 5, 0, 0, 0], [0, 0, 8, 0, 0]])
    assert poolc.max_unpool(y, indices, 2, stride=[2, 3]).shape == (2, 5)
    with pytest.raises(poolc.Error, match="index"):
        poolc.max_unpool(y, indices + 9, 2, shape=x.shape)
    with pytest.raises(poolc.Error, match="shape: must be given"):
        poolc.max_unpool(y, indices, output_size=[1, 2])
    with pytest.raises(poolc.Error, match="rank"):
        poolc.max_unpool(y, indices, 2, layout="NCHW")


def test_max_unpool_takes_the_keys_that_pooled():
    keys = {"kernel": 2, "layout": "NCW"}
    for batch in (2, 3):
        x = np.arange(batch * 8).reshape(batch, 2, 4)
        assert_same(poolc.max_unpool(*poolc.max_pool(x, indices=True, **keys), **keys), x * (x % 2))
