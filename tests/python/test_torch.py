"""`poolc.torch`, beside PyTorch."""

import copy
import inspect
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import poolc
import poolc.torch

CALLS = [
    ("max_pool", {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ("max_pool", {"kernel_size": 2, "dilation": 2, "return_indices": True}),
    ("avg_pool", {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ("avg_pool", {"kernel_size": [3], "padding": 1, "count_include_pad": False}),
    ("lp_pool", {"norm_type": 2, "kernel_size": 3, "stride": 2, "ceil_mode": True}),
    ("adaptive_max_pool", {"output_size": 3, "return_indices": True}),
    ("adaptive_avg_pool", {"output_size": 4}),
]


@pytest.fixture(autouse=True)
def _start_afresh():
    torch.manual_seed(0)
    poolc.cache_clear()


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    result = function(x)
    y = result[0] if isinstance(result, tuple) else result
    return result, torch.autograd.grad(y, x, torch.linspace(-1, 1, y.numel(), dtype=y.dtype).view(y.shape))


def network():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1), nn.LPPool2d(2, 2), nn.AdaptiveAvgPool2d(1)
    )


@pytest.mark.parametrize("leading", [(2, 3), (3,)], ids=["batch", "no batch"])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(("family", "attrs"), CALLS)
def test_outputs_and_gradients_are_pytorchs(family, attrs, axes, leading):
    x = torch.randn(*leading, *(9, 7, 8)[:axes])
    ours, theirs = (getattr(module, f"{family}{axes}d") for module in (poolc.torch, functional))
    assert_close(ours(x, **attrs), theirs(x, **attrs))
    assert poolc.cache_size() == 1
    assert_close(with_gradient(lambda x: ours(x, **attrs), x), with_gradient(lambda x: theirs(x, **attrs), x))


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("sized", [False, True])
def test_unpool_is_pytorchs(axes, sized):
    x = torch.randn(2, 3, *(7 if sized else 6,) * axes)
    y, indices = getattr(functional, f"max_pool{axes}d")(x, 2, return_indices=True)
    ours, theirs = (getattr(module, f"max_unpool{axes}d") for module in (poolc.torch, functional))
    arguments = (indices, 2, None, 0, x.shape if sized else None)
    assert_close(with_gradient(lambda y: ours(y, *arguments), y), with_gradient(lambda y: theirs(y, *arguments), y))


@pytest.mark.parametrize("name", ["lp_pool2d", "max_unpool2d", "adaptive_avg_pool2d"])
def test_signatures_are_pytorchs(name):
    def parameters(module):
        return [(it.name, it.default) for it in inspect.signature(getattr(module, name)).parameters.values()]

    assert parameters(poolc.torch) == parameters(functional)
    assert getattr(poolc.torch, name).__name__ == name


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.uint8, torch.int64])
def test_dtypes(dtype):
    x = torch.randint(100, (2, 3, 8, 8)).to(dtype)
    assert_close(poolc.torch.max_pool2d(x, 2), functional.max_pool2d(x, 2))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"])
def test_the_memory_format_is_kept(name, memory_format):
    x = torch.randn(2, 5, 8, 8).contiguous(memory_format=memory_format)
    y, (dx,) = with_gradient(lambda x: getattr(poolc.torch, name)(x, 2), x)
    assert_close(y, getattr(functional, name)(x, 2), check_stride=True)
    assert dx.stride() == x.stride()


@pytest.mark.parametrize(("family", "attrs"), CALLS)
def test_second_derivatives(family, attrs):
    x = torch.randn(1, 1, 5, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: getattr(poolc.torch, f"{family}2d")(x, **attrs), x)


def test_what_poolc_cannot_take_goes_to_pytorch():
    x = torch.randn(2, 3, 8, 8)
    assert poolc.torch.max_pool2d(x.to("meta"), 2).shape == (2, 3, 4, 4)
    assert poolc.torch.avg_pool2d(x.to("meta"), 2).is_meta
    assert_close(torch.vmap(lambda x: poolc.torch.avg_pool2d(x, 2))(x), functional.avg_pool2d(x, 2))
    assert poolc.cache_size() == 0


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 0, 4, 4), (0, 4, 4), (2, 3, 0, 4)])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d"])
def test_empty_inputs_are_taken_where_pytorch_takes_them(name, shape):
    x = torch.empty(shape)
    try:
        want = getattr(functional, name)(x, 2)
    except (RuntimeError, ValueError):
        with pytest.raises(poolc.Error, match="empty"):
            getattr(poolc.torch, name)(x, 2)
    else:
        assert_close(getattr(poolc.torch, name)(x, 2), want)


def test_errors_use_pytorchs_names():
    with pytest.raises(poolc.Error, match="padding: 2 is more than half of kernel_size"):
        poolc.torch.max_pool2d(torch.randn(1, 1, 8, 8), 3, padding=2)


def test_convert_keeps_outputs_gradients_and_state():
    model, x = network(), torch.randn(2, 3, 20, 20)
    converted = pickle.loads(pickle.dumps(poolc.torch.convert(copy.deepcopy(model))))
    assert_close(with_gradient(converted, x), with_gradient(model, x))
    assert poolc.cache_size() == 4
    assert_close(converted.state_dict(), model.state_dict())


def test_convert_takes_unpooling():
    y, indices = poolc.torch.convert(nn.MaxPool2d(2, return_indices=True))(torch.randn(1, 2, 5, 5))
    ours = poolc.torch.convert(nn.MaxUnpool2d(2))(y, indices, output_size=(5, 5))
    assert_close(ours, functional.max_unpool2d(y, indices, 2, output_size=(5, 5)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_keeps_one_graph(dynamic):
    torch.compiler.reset()
    model = network()
    converted = poolc.torch.convert(copy.deepcopy(model))
    compiled = torch.compile(converted, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for x in (torch.randn(2, 3, 20, 20), torch.randn(3, 3, 20, 20)):
        assert_close(with_gradient(compiled, x), with_gradient(model, x))
    assert poolc.cache_size() == 4


def test_the_custom_ops_pass_pytorchs_checks():
    x = torch.randn(2, 3, 6, 6).contiguous(memory_format=torch.channels_last).requires_grad_()
    y, indices = functional.max_pool2d(x, 2, return_indices=True)
    torch.library.opcheck(torch.ops.poolc.pool, (x, "max_pool2d", '{"kernel_size": 2, "return_indices": true}'))
    torch.library.opcheck(torch.ops.poolc.unpool, (y.detach().requires_grad_(), indices, [6, 6]))


def test_kernels_run_on_pytorchs_threads():
    def threads():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    x, count = torch.randn(4, 32, 128, 128), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        want, before = functional.max_pool2d(x, 3), threads()
        assert_close(poolc.torch.max_pool2d(x, 3), want)
        assert threads() <= before
    finally:
        torch.set_num_threads(count)
    assert poolc.torch._ops._OPENMP is not None
