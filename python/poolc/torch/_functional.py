"""PyTorch's signatures. Each function hands its arguments, by name, to poolc's front end for PyTorch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ._ops import pool, unpool

_Size = int | Sequence[int]
_OutputSize = int | Sequence[int | None]


def _max_pool(
    op: str,
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    dilation: _Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    window = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    return pool(op, input, {**window, "dilation": dilation, "return_indices": return_indices})


def _avg_pool(
    op: str,
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    attrs = {"kernel_size": kernel_size, "padding": padding, "ceil_mode": ceil_mode}
    optional = {"stride": stride, "count_include_pad": count_include_pad, "divisor_override": divisor_override}
    return pool(op, input, attrs | {key: value for key, value in optional.items() if value is not None})


def avg_pool1d(
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """As `torch.nn.functional.avg_pool1d`."""
    return _avg_pool("avg_pool1d", input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _lp_pool(
    op: str, input: Tensor, norm_type: float, kernel_size: _Size, stride: _Size | None = None, ceil_mode: bool = False
) -> Any:
    return pool(
        op, input, {"norm_type": norm_type, "kernel_size": kernel_size, "stride": stride, "ceil_mode": ceil_mode}
    )


def _adaptive_max_pool(op: str, input: Tensor, output_size: _OutputSize, return_indices: bool = False) -> Any:
    return pool(op, input, {"output_size": output_size, "return_indices": return_indices})


def _adaptive_avg_pool(op: str, input: Tensor, output_size: _OutputSize) -> Any:
    return pool(op, input, {"output_size": output_size})


max_pool1d, max_pool2d, max_pool3d = (partial(_max_pool, f"max_pool{n}d") for n in (1, 2, 3))
avg_pool2d, avg_pool3d = (partial(_avg_pool, f"avg_pool{n}d") for n in (2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = (partial(_lp_pool, f"lp_pool{n}d") for n in (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    partial(_adaptive_max_pool, f"adaptive_max_pool{n}d") for n in (1, 2, 3)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    partial(_adaptive_avg_pool, f"adaptive_avg_pool{n}d") for n in (1, 2, 3)
)
max_unpool1d, max_unpool2d, max_unpool3d = (partial(unpool, f"max_unpool{n}d") for n in (1, 2, 3))

for _name, _function in list(globals().items()):
    if isinstance(_function, partial):
        vars(_function).update(__name__=_name, __doc__=f"As `torch.nn.functional.{_name}`.")
