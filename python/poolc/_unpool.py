"""The inverse of a maximum with indices."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from . import _native
from ._native import Error


def max_unpool(
    y: Any,
    indices: Any,
    kernel: int | Sequence[int] | str | None = None,
    *,
    shape: Sequence[int] | None = None,
    out: Any = None,
    threads: int | None = None,
    **keys: Any,
) -> Any:
    """Puts each value of `y` at its index in an array of zeros. An index of -1 is skipped.

    `y` and `indices` are what `max_pool` gave with the same `kernel` and keys. `shape` is that of its input, and by
    default the smallest that pools to the shape of `y`. Dask arrays give a lazy result.
    """
    spec = {"op": "max", "kernel": kernel, **keys}
    if shape is None:
        shape = [_least_extent(spec, y.shape, axis) for axis in range(len(y.shape))]
    if hasattr(y, "__dask_graph__") or hasattr(indices, "__dask_graph__"):
        from . import _dask

        return _dask.unpool(y, indices, spec, shape, out, threads)
    return _native.cached(spec, shape, _native.dtype_of(y), threads).unpool(y, indices, out)


def _least_extent(spec: dict[str, Any], pooled: Sequence[int], axis: int) -> int:
    """Asks shape inference, which alone knows the size rules."""

    def outputs(extent: int | None) -> int | None:
        shape = _native.infer({**spec, "shape": [extent if n == axis else None for n in range(len(pooled))]})["shape"]
        return shape[axis] if shape else None

    def is_enough(extent: int) -> bool:
        try:
            return (outputs(extent) or 0) >= pooled[axis]
        except Error:  # No window fits yet.
            return False

    if outputs(None) is not None:
        raise Error("shape: must be given to unpool global or adaptive windows")
    limit = max(pooled[axis], 1)
    while not is_enough(limit) and limit < 2**47:
        limit *= 2
    return bisect_left(range(limit), True, key=is_enough)
