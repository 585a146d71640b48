"""A Dask array gives the whole array's answer, however it is chunked."""

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import assert_same, random

import poolc


def compute(result, scheduler="synchronous"):
    computed = da.compute(result, scheduler=scheduler)[0]
    for lazy, array in zip(result, computed, strict=True) if isinstance(result, tuple) else [(result, computed)]:
        assert (lazy.shape, lazy.dtype) == (array.shape, array.dtype)
    return computed


def draw(rng):
    """A function, its keys, an array, and the same array in uneven chunks."""
    layout = str(rng.choice(["W", "HW", "NWC", "CHW"]))
    shape = rng.integers(1, 14, len(layout))
    axes = [extent for extent, letter in zip(shape, layout, strict=True) if letter not in "NC"]
    op = str(rng.choice(["max", "min", "avg", "sum", "lp"]))
    keys = {
        "layout": layout,
        "indices": op in ("max", "min") and rng.random() < 0.5,
        "nan": rng.choice(["propagate", "skip"]),
    }
    if rng.random() < 0.2:
        keys["output_size"] = rng.integers(1, 16, len(axes))
    else:
        keys |= {key: rng.integers(1, most, len(axes)) for key, most in [("kernel", 5), ("stride", 5), ("dilation", 3)]}
        keys["pad"] = "same" if rng.random() < 0.2 else rng.integers(0, 7, (len(axes), 2))
        keys["ceil"] = [False, True, "keep"][rng.integers(3)]
        keys["border"] = rng.choice(["ignore", "constant", "edge", "reflect", "symmetric", "wrap"])
        keys["count_pad"] = op == "avg" and rng.random() < 0.5
    x = random(shape, np.int16 if op != "lp" and rng.random() < 0.3 else np.float32, rng)
    if x.dtype.kind == "f":
        x[rng.random(shape) < 0.05] = np.nan
    cuts = [np.sort(rng.integers(0, extent + 1, rng.integers(4))) for extent in shape]
    chunks = [tuple(np.diff([0, *cut, extent]).tolist()) for cut, extent in zip(cuts, shape, strict=True)]
    return op, keys, x, da.from_array(x, chunks)


@pytest.mark.parametrize("seed", range(200))
def test_any_chunking_gives_the_whole_answer(seed):
    op, keys, x, lazy = draw(np.random.default_rng(seed))
    function = getattr(poolc, f"{op}_pool")
    try:
        want = poolc.interpret({"op": op, **keys}, x)
    except poolc.Error:
        with pytest.raises(poolc.Error, match="kernel"):
            function(lazy, **keys)
    else:
        assert_same(compute(function(lazy, **keys)), want, 1e-5)


def test_a_chunk_reads_only_its_range_and_halo():
    read = []

    def make(block_id):
        read.append(block_id[0])
        return np.zeros(10)

    y = poolc.max_pool(da.map_blocks(make, chunks=((10,) * 8,), meta=np.empty(0)), 3, stride=1, pad=1)
    assert not read
    compute(y.blocks[3])
    assert sorted(read) == [3, 4]


def test_unpool():
    x, keys = random((4, 10, 3)), {"kernel": 2, "layout": "NWC"}
    lazy = poolc.max_unpool(*poolc.max_pool(da.from_array(x, (3, 3, 2)), indices=True, **keys), **keys)
    assert_same(compute(lazy), poolc.max_unpool(*poolc.max_pool(x, indices=True, **keys), **keys))


def test_an_empty_array():
    assert compute(poolc.max_pool(da.zeros((0, 8), chunks=4), 2, layout="NW")).shape == (0, 4)


def test_bad_arguments_are_refused_at_once():
    x = da.ones(8, chunks=4)
    with pytest.raises(poolc.Error, match="lazy"):
        poolc.max_pool(x, 2, out=np.empty(4))
    with pytest.raises(poolc.Error, match="compute_chunk_sizes"):
        poolc.max_pool(x[x > 0], 2)
    with pytest.raises(poolc.Error, match="threads"):
        poolc.max_pool(x, 2, threads=0)
    with pytest.raises(poolc.Error, match="dtype"):
        poolc.max_pool(x, 2, dtype="u8")


def test_a_cluster_of_two_processes():
    x, keys = random((3, 100, 90)), {"kernel": 5, "stride": 2, "pad": 2, "layout": "CHW", "indices": True}
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        got = compute(poolc.max_pool(da.from_array(x, (2, 33, 25)), **keys), client)
    assert_same(got, poolc.max_pool(x, **keys))
