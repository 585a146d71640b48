"""The arrays of a case, and the two contenders that can run any case: poolc and the memory floor.

A contender takes a `Workload` and returns `(call, result)`. `call()` runs the op once on buffers made beforehand, and
`result()` gives its output as an array.
"""

import ctypes as ct
import math
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Case = dict[str, Any]
Contender = tuple[Callable[[], object], Callable[[], Array] | None]

LINE = 64
DTYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16)},
    "bf16": ml_dtypes.bfloat16,
    "bool": bool,
}


def zeros(shape: Sequence[int], dtype: DTypeLike, offset: int = 0) -> Array:
    """Starts `offset` bytes into a cache line. Its pages are touched before any clock starts."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.full(size + LINE, 0, np.uint8)
    start = (offset - raw.ctypes.data) % LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def view(kind: str, shape: Sequence[int], dtype: DTypeLike, offset: int) -> Array:
    *outer, inner = shape
    match kind:
        case "dense":
            return zeros(shape, dtype, offset)
        case "cropped":
            margins = [3 if axis >= len(shape) - 2 else 0 for axis in range(len(shape))]
            whole = zeros([n + 2 * margin for n, margin in zip(shape, margins, strict=True)], dtype, offset)
            return whole[tuple(slice(margin, margin + n) for n, margin in zip(shape, margins, strict=True))]
        case "transposed":
            return zeros(shape[::-1], dtype, offset).T
        case "stepped":
            return zeros([*outer, 2 * inner], dtype, offset)[..., ::2]
        case "reversed":
            return zeros(shape, dtype, offset)[..., ::-1]
    raise ValueError(f"unknown view {kind!r}")


def filled(x: Array, kind: str, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    if x.dtype.kind in "iub":
        # Wide integers seldom use their whole range.
        low, high = (0, 1) if x.dtype.kind == "b" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        values = rng.integers(max(low, -(2**31)), min(high, 2**31), x.size, x.dtype, endpoint=True)
    else:
        values = rng.standard_normal(x.size, np.float32)
    match kind:
        case "random":
            pass
        case "constant":
            values[:] = 1
        case "sorted":
            values.sort()
        case "some-nan":
            values[rng.integers(0, x.size, x.size // 10)] = np.nan
        case "all-nan":
            values[:] = np.nan
        case _:
            raise ValueError(f"unknown data {kind!r}")
    x[...] = values.reshape(x.shape)
    return x


class Workload:
    """`x`, `y` and `positions` serve the forward op. Backward and unpool go from `dy` to `dx`."""

    def __init__(self, case: Case, out_shape: Sequence[int], threads: int, target: str) -> None:
        self.spec, self.out_shape, self.threads, self.target = case["spec"], tuple(out_shape), threads, target
        self.op, self.dtype, self.indices = self.spec["op"], self.spec["dtype"], self.spec.get("indices", False)
        self.backward, self.unpool = case.get("backward", False), case.get("unpool", False)
        shape, dtype, offset = self.spec["shape"], np.dtype(DTYPES[self.dtype]), case.get("offset", 0)
        layout = case.get("view", "dense")
        self.x = filled(view(layout, shape, dtype, offset), case.get("data", "random"), seed=0)
        self.y = zeros(out_shape, np.int64 if self.op == "sum" and dtype.kind in "iub" else dtype, offset)
        self.positions = zeros(out_shape if self.indices else [0], np.int64, offset)
        if self.backward or self.unpool:
            self.dy = filled(view(layout, out_shape, dtype, offset), "random", seed=1)
            self.dx = zeros(shape, dtype, offset)

    def traffic(self) -> tuple[int, int]:
        """The bytes of the inputs, and of the outputs."""
        pooled = self.y.nbytes + self.positions.nbytes
        if not (self.backward or self.unpool):
            return self.x.nbytes, pooled
        is_linear = self.op in ("sum", "avg") and self.spec.get("nan") != "skip"
        return pooled + (0 if is_linear or self.indices else self.x.nbytes), self.dx.nbytes


def poolc(w: Workload) -> Contender:
    import poolc

    kernel = poolc.compile(w.spec, threads=w.threads, target=w.target)
    x, out = w.x, (w.y, w.positions) if w.indices else w.y
    if not (w.backward or w.unpool):
        return lambda: kernel(x, out=out), lambda: w.y
    dy, dx, saved = w.dy, w.dx, kernel(x, out=out)[1] if w.indices else None
    if w.unpool:
        return lambda: kernel.unpool(dy, saved, out=dx), lambda: dx
    return lambda: kernel.backward(dy, x=x, indices=saved, out=dx), lambda: dx


@cache
def floor_library() -> ct.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("floor.c"), f"{folder}/floor.so"
        flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        return ct.CDLL(library)


def floor(w: Workload) -> Contender:
    """No pooling at all: read each input byte once and write each output byte once."""
    read, write = w.traffic()
    source, sink = zeros([read + LINE], np.uint8), zeros([write + LINE], np.uint8)
    source[...] = 1
    # `data_as` keeps its array alive.
    buffers = source.ctypes.data_as(ct.c_void_p), ct.c_long(read), sink.ctypes.data_as(ct.c_void_p), ct.c_long(write)
    stream = floor_library().stream
    ways = [partial(stream, *buffers, streams, threads) for streams in (1, 4) for threads in {1, w.threads}]
    return min(ways, key=lambda way: min(timeit.repeat(way, number=1, repeat=9))), None
