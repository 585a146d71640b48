"""Runs kernels on tensors: directly in eager mode, where dispatch would dominate, and as custom ops when compiling."""

import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from .. import _native

_DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_OPENMP = _native.OpenMp.of_library(str(torch._C.__file__))

_Attrs = dict[str, Any]


def pool(op: str, x: Tensor, attrs: _Attrs) -> Any:
    """The result of the function `op` of `torch.nn.functional`."""
    if not _takes(op, x):
        return getattr(functional, op)(x, **attrs)
    wants_indices = attrs.get("return_indices")
    needs_gradient = x.requires_grad and torch.is_grad_enabled()
    if needs_gradient and "return_indices" in attrs:
        attrs["return_indices"] = True
    if torch.compiler.is_compiling():
        results = _pool_op(x, op, _as_json(*[(key, _static(value)) for key, value in attrs.items()]))
    elif needs_gradient:
        results = _Pool.apply(x, op, attrs)  # type: ignore[no-untyped-call, unused-ignore]
    else:
        results = _forward(x, op, attrs)
    return tuple(results) if wants_indices else results[0]


def unpool(
    op: str,
    input: Tensor,
    indices: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    output_size: Sequence[int] | None = None,
) -> Any:
    """As `pool`, for the functions `max_unpool1d` to `max_unpool3d`."""
    axes = _axes(op)
    if not (_takes(op, input) and indices.is_cpu and input.dim() - axes in (1, 2) and input.numel()):
        return getattr(functional, op)(input, indices, kernel_size, stride, padding, output_size)
    window = [
        [size] * axes if isinstance(size, int) else size for size in (kernel_size, stride or kernel_size, padding)
    ]
    plane = functional._unpool_output_size(input, *window, output_size)  # type: ignore[attr-defined]
    is_recorded = torch.compiler.is_compiling() or (input.requires_grad and torch.is_grad_enabled())
    return (_unpool_op if is_recorded else _unpool)(input, indices, list(plane))


def _takes(op: str, x: Tensor) -> bool:
    """Whether `x` is plain memory, and PyTorch does not need to see the op."""
    if type(x) not in (Tensor, torch.nn.Parameter) or not x.is_cpu or x.dtype not in _DTYPES:
        return False
    if x.layout != torch.strided or x.is_nested:
        return False
    # Autocast runs these ops in float32.
    if torch.is_autocast_enabled("cpu") and (op.endswith("3d") or "unpool" in op):
        return False
    return torch.compiler.is_compiling() or not (
        x.is_neg()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _axes(op: str) -> int:
    return int(op[-2])


def _is_channels_last(x: Tensor, axes: int) -> bool:
    return bool(x.dim() == axes + 2 > 3 and x.stride(1) == 1 and x.stride(-1) != 1)


def _empty(shape: Sequence[int], dtype: torch.dtype, channels_last: bool) -> Tensor:
    memory_format = _CHANNELS_LAST[len(shape)] if channels_last else None
    return torch.empty(*shape, dtype=dtype, device="cpu", memory_format=memory_format)


def _kernel(op: str, attrs: _Attrs, shape: Sequence[int], dtype: torch.dtype) -> _native.Kernel:
    spec = {"framework": "torch", "op": op, "attrs": attrs}
    return _native.cached(spec, shape, _DTYPES[dtype], torch.get_num_threads(), _OPENMP)


def _plain(x: Tensor) -> Tensor:
    """A kernel refuses a tensor that requires a gradient."""
    return x.detach() if x.requires_grad else x


def _empty_results(x: Tensor, op: str, attrs: _Attrs, shape: Sequence[int]) -> list[Tensor]:
    channels_last = _is_channels_last(x, _axes(op))
    y = _empty(shape, x.dtype, channels_last)
    return [y, _empty(shape, torch.int64, channels_last)] if attrs.get("return_indices") else [y]


def _forward(x: Tensor, op: str, attrs: _Attrs) -> list[Tensor]:
    kernel = _kernel(op, attrs, x.shape, x.dtype)
    results = _empty_results(x, op, attrs, kernel.output_shape)
    kernel(_plain(x), tuple(results) if len(results) > 1 else results[0])
    return results


def _backward(
    dy: Tensor, x: Tensor | None, indices: Tensor | None, shape: list[int], channels_last: bool, op: str, attrs: _Attrs
) -> Tensor:
    dx = _empty(shape, dy.dtype, channels_last)
    _kernel(op, attrs, shape, dy.dtype).backward(_plain(dy), x if x is None else _plain(x), indices, dx)
    return dx


def _empty_unpooled(y: Tensor, indices: Tensor, plane: list[int]) -> Tensor:
    return _empty([*y.shape[: -len(plane)], *plane], y.dtype, _is_channels_last(y, len(plane)))


def _unpool(y: Tensor, indices: Tensor, plane: list[int]) -> Tensor:
    x, axes = _empty_unpooled(y, indices, plane), len(plane)
    # Only the shapes matter, and adaptive windows join any two.
    kernel = _kernel(f"adaptive_max_pool{axes}d", {"output_size": y.shape[-axes:]}, x.shape, y.dtype)
    kernel.unpool(_plain(y), indices, x)
    return x


def _remember(ctx: Any, x: Tensor, op: str, attrs: Any, results: Sequence[Tensor]) -> None:
    """Saves what the gradient needs: the indices of a maximum, the input of a norm, and nothing of an average."""
    indices = results[1] if len(results) > 1 else None
    ctx.save_for_backward(x if indices is None and "avg" not in op else None, indices)
    ctx.layout, ctx.op, ctx.attrs = (list(x.shape), _is_channels_last(x, _axes(op))), op, attrs
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, dy: Tensor | None, backward: Callable[..., Tensor]) -> tuple[Tensor | None, None, None]:
    return (None if dy is None else backward(dy, *ctx.saved_tensors, *ctx.layout, ctx.op, ctx.attrs)), None, None


def _differentiable_backward(
    dy: Tensor, x: Tensor | None, indices: Tensor | None, shape: list[int], channels_last: bool, op: str, attrs: _Attrs
) -> Tensor:
    """The gradient in PyTorch's own ops, for `create_graph` and batched gradients."""
    if indices is not None:
        first = -_axes(op)
        return dy.new_zeros(shape).flatten(first).scatter_add(-1, indices.flatten(first), dy.flatten(first)).view(shape)
    with torch.enable_grad():
        x = torch.zeros(shape, dtype=dy.dtype, device="cpu", requires_grad=True) if x is None else x
        return torch.autograd.grad(getattr(functional, op)(x, **attrs), x, dy, create_graph=True)[0]


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, op: str, attrs: _Attrs) -> tuple[Tensor, ...]:
        results = _forward(x, op, attrs)
        _remember(ctx, x, op, attrs, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        dy = gradients[0]
        is_plain = dy is None or (not torch.is_grad_enabled() and torch._C._has_storage(dy))
        return _gradient(ctx, dy, _backward if is_plain else _differentiable_backward)


def _static(value: Any) -> Any:
    """Fixes the sizes that the compiler traces as symbols."""
    if isinstance(value, list | tuple):
        return tuple(_static(item) for item in value)
    return value if value is None or isinstance(value, bool | float) else operator.index(value)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _as_json(*attrs: tuple[str, Any]) -> str:
    return json.dumps(dict(attrs))


@torch.library.custom_op("poolc::pool", mutates_args=(), device_types="cpu")
def _pool_op(x: Tensor, op: str, attrs: str) -> list[Tensor]:
    return _forward(x, op, json.loads(attrs))


@_pool_op.register_fake
def _fake_pool(x: Tensor, op: str, attrs: str) -> list[Tensor]:
    """PyTorch's own rule gives the shape, since it can do so in symbols."""
    arguments = json.loads(attrs)
    y = getattr(functional, op)(x, **arguments)
    return _empty_results(x, op, arguments, (y[0] if isinstance(y, tuple) else y).shape)


@torch.library.custom_op("poolc::pool_backward", mutates_args=(), device_types="cpu")
def _backward_op(
    dy: Tensor, x: Tensor | None, indices: Tensor | None, shape: list[int], channels_last: bool, op: str, attrs: str
) -> Tensor:
    return _backward(dy, x, indices, shape, channels_last, op, json.loads(attrs))


def _remember_indices(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.axes = len(inputs[2])


def _unpool_gradient(ctx: Any, dx: Tensor) -> tuple[Tensor, None, None]:
    (indices,) = ctx.saved_tensors
    picked = dx.flatten(-ctx.axes).gather(-1, indices.clamp(min=0).flatten(-ctx.axes)).view(indices.shape)
    return picked.masked_fill(indices < 0, 0), None, None


_pool_op.register_autograd(
    lambda ctx, gradients: _gradient(ctx, gradients[0], _backward_op),
    setup_context=lambda ctx, inputs, output: _remember(ctx, inputs[0], inputs[1], inputs[2], output),
)
_backward_op.register_fake(lambda dy, x, indices, shape, channels_last, *_: _empty(shape, dy.dtype, channels_last))
_unpool_op = torch.library.custom_op("poolc::unpool", _unpool, mutates_args=(), device_types="cpu")
_unpool_op.register_fake(_empty_unpooled)
_unpool_op.register_autograd(_unpool_gradient, setup_context=_remember_indices)
