"""Pooling of Dask arrays: one task for each output chunk, which reads just the cells that its windows need."""

import itertools
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from . import _native
from ._native import Error

_GEOMETRY = {"kernel", "stride", "dilation", "pad", "ceil", "output_size", "shape"}


class _Span(NamedTuple):
    """The windows of an axis. Output `o` taps from `first(o)` up to `limit(o)`, in steps of `step`."""

    scale: int
    start: int
    end: int
    divisor: int
    step: int
    pad_after: int

    def first(self, output: Any) -> Any:
        return (self.scale * output + self.start) // self.divisor

    def limit(self, output: Any) -> Any:
        return (self.scale * output + self.end) // self.divisor


class _Slide(NamedTuple):
    """Along one axis of a task's block: pool its `cells` so, and put the windows that `keep` picks at `outputs`."""

    cells: Any
    kernel: int
    stride: int
    dilation: int
    pad: tuple[int, int]
    keep: slice
    outputs: Any


@dataclass(frozen=True)
class _Stretch:
    """One output chunk along one axis, and the ranges of the input that, joined, make its block."""

    span: _Span | None
    extent: int
    outputs: range
    reads: list[range]
    # The input coordinate that the block's first cell would have, counting back from the windows' own cells.
    origin: int

    def slides(self) -> list[_Slide]:
        span, count = self.span, len(self.outputs)
        if span is None:
            return [_Slide(slice(None), 1, 1, 1, (0, 0), slice(None), slice(None))]
        if span.divisor == 1:
            # Padding in front puts the block in step with the windows. Those that this adds are dropped.
            first = span.first(self.outputs.start) - self.origin
            extra = max(0, -(-first // span.scale))
            pad = (extra * span.scale - first, min(span.pad_after, max(0, span.limit(self.outputs[-1]) - self.extent)))
            kernel = len(range(span.start, span.end, span.step))
            return [_Slide(slice(None), kernel, span.scale, span.step, pad, slice(extra, extra + count), slice(None))]
        # Adaptive windows have two sizes at most. Those of one size, laid end to end, are a plain slide.
        outputs = np.arange(self.outputs.start, self.outputs.stop)
        starts, sizes = span.first(outputs) - self.origin, span.limit(outputs) - span.first(outputs)
        groups = [(int(size), np.flatnonzero(sizes == size)) for size in np.unique(sizes)]
        return [
            _Slide((starts[group, None] + np.arange(size)).ravel(), size, size, 1, (0, 0), slice(None), group)
            for size, group in groups
        ]

    def coordinates(self) -> NDArray[np.int64]:
        return np.concatenate([np.arange(read.start, read.stop) for read in self.reads])


def pool(x: Any, spec: dict[str, Any], out: Any, threads: int | None) -> Any:
    """The lazy result of a native description."""
    spans = _check(x, x.shape, spec, out, threads)
    spec = {**spec, "shape": x.shape, "dtype": x.dtype.newbyteorder("=")}
    shape: Any = _native.infer(spec)["shape"]
    dtypes = [np.dtype(np.int64) if spec["op"] == "sum" and x.dtype.kind in "iub" else spec["dtype"]]
    dtypes += [np.dtype(np.int64)] if spec.get("indices") else []
    if 0 in shape:
        results = [da.empty(shape, dtype=dtype, chunks=-1) for dtype in dtypes]
        return tuple(results) if len(results) > 1 else results[0]

    edges = [list(itertools.accumulate(sizes, initial=0)) for sizes in x.chunks]
    border = str(spec.get("border")).lower()
    axes = [_stretches(*axis, border) for axis in zip(spans, edges, shape, strict=True)]
    keys = {key: value for key, value in spec.items() if key not in _GEOMETRY}
    name = f"{spec['op']}_pool-{tokenize(x, spec, threads)}"
    graph: dict[Any, Any] = {}

    def pieces(stretches: Sequence[_Stretch], blocks: tuple[int, ...], cut: tuple[slice, ...], task: Any) -> Any:
        """The keys of the parts of input chunks that a task reads, nested for `numpy.block`."""
        axis = len(blocks)
        if axis < x.ndim:
            parts = [part for read in stretches[axis].reads for part in _split(read, edges[axis])]
            return [pieces(stretches, (*blocks, block), (*cut, cells), task) for block, cells in parts]
        key = (f"halo-{name}", *task, len(graph))
        graph[key] = (partial(_cut, cut), (x.name, *blocks))
        return key

    for task in itertools.product(*(range(len(axis)) for axis in axes)):
        stretches = [axis[n] for axis, n in zip(axes, task, strict=True)]
        run = partial(_pool_block, keys, stretches, dtypes, threads or 1)
        graph[(name, *task)] = (run, pieces(stretches, (), (), task))

    chunks = [[len(stretch.outputs) for stretch in axis] for axis in axes]
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[x])
    pooled = da.Array(layers, name, chunks, meta=np.empty([0] * x.ndim, dtypes[0]))
    if len(dtypes) == 1:
        return pooled
    metas = [np.empty([0] * x.ndim, dtype) for dtype in dtypes]
    return tuple(pooled.map_blocks(operator.itemgetter(n), meta=meta) for n, meta in enumerate(metas))


def unpool(y: Any, indices: Any, spec: dict[str, Any], shape: Sequence[int], out: Any, threads: int | None) -> Any:
    """An index may name any cell of its plane, so each task takes whole planes."""
    y, indices = da.asarray(y), da.asarray(indices)
    spans = _check(y, shape, spec, out, threads)
    spec = {**spec, "dtype": y.dtype.newbyteorder("=")}
    expected: Any = _native.infer({**spec, "shape": shape})["shape"]
    if not y.shape == indices.shape == tuple(expected):
        raise Error(f"y and indices have shapes {y.shape} and {indices.shape}, but must have {tuple(expected)}")
    planes = {axis: shape[axis] for axis, span in enumerate(spans) if span}
    y = y.rechunk(dict.fromkeys(planes, -1))
    chunks = [(planes[axis],) if axis in planes else sizes for axis, sizes in enumerate(y.chunks)]
    run = partial(_unpool_block, spec, planes, threads or 1)
    return da.map_blocks(run, y, indices.rechunk(y.chunks), chunks=chunks, meta=np.empty([0] * y.ndim, spec["dtype"]))


def _check(x: Any, shape: Sequence[int], spec: dict[str, Any], out: Any, threads: int | None) -> list[_Span | None]:
    """Refuses now what a task would refuse later, and gives the windows of each axis."""
    if threads is not None and threads < 1:
        raise Error(f"threads must be at least 1, not {threads}")
    if out is not None:
        raise Error("out does not apply to a Dask array, whose result is lazy")
    if np.isnan(x.shape).any():
        raise Error("the Dask array has chunks of unknown size: call compute_chunk_sizes() first")
    spans = _native.spans(spec, shape, _native.dtype_of(np.empty(0, x.dtype)))
    return [_Span(*span) if span else None for span in spans]


def _stretches(span: _Span | None, edges: list[int], outputs: int, border: str) -> list[_Stretch]:
    """An output belongs to the chunk in which its window starts."""
    extent = edges[-1]
    starts = [bisect_left(range(outputs), edge, key=span.first) if span else edge for edge in edges[1:-1]]
    chunks = [range(*ends) for ends in itertools.pairwise(sorted({0, *starts, outputs}))]
    if span is None:
        return [_Stretch(None, extent, chunk, [chunk], chunk.start) for chunk in chunks]
    return [_Stretch(span, extent, chunk, *_reads(span, extent, chunk, border)) for chunk in chunks]


def _reads(span: _Span, extent: int, outputs: range, border: str) -> tuple[list[range], int]:
    """The cells to read, so that padding the block gives what padding the array does, and the block's origin."""
    first, limit = span.first(outputs.start), span.limit(outputs[-1])
    before, after = max(0, -first), min(span.pad_after, max(0, limit - extent))
    start, stop = min(max(first, 0), extent - 1), max(min(limit, extent), 1)
    if border in ("reflect", "symmetric"):
        start, stop = max(0, min(start, extent - after - 1)), min(extent, max(stop, before + 1))
    if border == "wrap" and (before or after):
        if not after and stop <= extent - before:
            return [range(stop), range(extent - before, extent)], 0
        if not before and after <= start:
            return [range(after), range(start, extent)], start - after
        start, stop = 0, extent
    return [range(start, stop)], start


def _split(cells: range, edges: list[int]) -> list[tuple[int, slice]]:
    """Each chunk that holds some of the cells, with their place in it."""
    blocks = range(bisect_right(edges, cells.start) - 1, bisect_left(edges, cells.stop))
    return [(block, slice(max(0, cells.start - edges[block]), cells.stop - edges[block])) for block in blocks]


def _cut(cells: tuple[slice, ...], chunk: NDArray[Any]) -> NDArray[Any]:
    """A thin halo is copied, so that it does not keep its whole chunk in memory."""
    piece = chunk[cells]
    return piece.copy() if 2 * piece.size < chunk.size else piece


def _pool_block(
    keys: dict[str, Any], stretches: list[_Stretch], dtypes: list[np.dtype[Any]], threads: int, pieces: list[Any]
) -> Any:
    block = _join(pieces)
    pooled = [axis for axis, stretch in enumerate(stretches) if stretch.span]
    results = [np.empty([len(stretch.outputs) for stretch in stretches], dtype) for dtype in dtypes]
    for slides in itertools.product(*(stretch.slides() for stretch in stretches)):
        cells = block
        for axis, slide in enumerate(slides):
            cells = cells[(slice(None),) * axis + (slide.cells,)]
        geometry = {key: [getattr(slides[axis], key) for axis in pooled] for key in _GEOMETRY & {*_Slide._fields}}
        kernel = _native.cached({**keys, **geometry, "ceil": "keep"}, cells.shape, _native.dtype_of(cells), threads)
        parts = kernel(cells)
        parts = [part[tuple(slide.keep for slide in slides)] for part in (parts if len(dtypes) > 1 else [parts])]
        if len(parts) > 1:
            axes = [(stretches[axis].coordinates()[slides[axis].cells], stretches[axis].extent) for axis in pooled]
            parts[1] = _whole_indices(parts[1], axes)
        if all(isinstance(slide.outputs, slice) for slide in slides):
            results = parts
            continue
        where = np.ix_(*(np.arange(n)[slide.outputs] for n, slide in zip(results[0].shape, slides, strict=True)))
        for result, part in zip(results, parts, strict=True):
            result[where] = part
    return tuple(results) if len(results) > 1 else results[0]


def _join(pieces: list[Any]) -> Any:
    """`numpy.block`, without its copy of a lone piece."""
    lone: Any = pieces
    while isinstance(lone, list) and len(lone) == 1:
        lone = lone[0]
    return np.block(pieces) if isinstance(lone, list) else lone


def _whole_indices(indices: NDArray[np.int64], axes: list[tuple[NDArray[np.int64], int]]) -> NDArray[np.int64]:
    """From a block's indices to the array's, given each pooled axis's coordinates in the array, and its extent."""
    local = np.unravel_index(np.maximum(indices, 0), [len(coordinates) for coordinates, _ in axes])
    whole = [coordinates[at] for at, (coordinates, _) in zip(local, axes, strict=True)]
    return np.where(indices < 0, -1, np.ravel_multi_index(whole, [extent for _, extent in axes]))


def _unpool_block(spec: dict[str, Any], planes: dict[int, int], threads: int, y: Any, indices: Any) -> Any:
    shape = [planes.get(axis, extent) for axis, extent in enumerate(y.shape)]
    return _native.cached(spec, shape, _native.dtype_of(y), threads).unpool(y, indices)
