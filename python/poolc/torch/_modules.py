"""A subclass of each of PyTorch's pooling modules, whose `forward` calls poolc."""

import inspect
from typing import Any, TypeVar

from torch import Tensor, nn

from . import _functional

_Model = TypeVar("_Model", bound=nn.Module)
_FAMILIES = {
    "MaxPool": "max_pool",
    "AvgPool": "avg_pool",
    "LPPool": "lp_pool",
    "AdaptiveMaxPool": "adaptive_max_pool",
    "AdaptiveAvgPool": "adaptive_avg_pool",
    "MaxUnpool": "max_unpool",
}


def _subclass(base: type[nn.Module], op: str) -> type[nn.Module]:
    function = getattr(_functional, op)
    # A module keeps its function's other arguments as attributes of the same names.
    settings = tuple(inspect.signature(function).parameters)[1:]

    def pool(self: Any, input: Tensor) -> Any:
        return function(input, *[getattr(self, name) for name in settings])

    def unpool(self: Any, input: Tensor, indices: Tensor, output_size: list[int] | None = None) -> Any:
        return function(input, indices, self.kernel_size, self.stride, self.padding, output_size)

    members = {"forward": unpool if "unpool" in op else pool, "__module__": __name__}
    return type(f"Poolc{base.__name__}", (base,), members)


_SUBCLASSES = {
    (base := getattr(nn, f"{module}{axes}d")): _subclass(base, f"{op}{axes}d")
    for module, op in _FAMILIES.items()
    for axes in (1, 2, 3)
}
# Pickle finds a class by its name.
globals().update({subclass.__name__: subclass for subclass in _SUBCLASSES.values()})


def convert(model: _Model) -> _Model:
    """Makes the model's pooling modules run in poolc, in place, and returns the model.

    Hooks and the state dict stay as they are. So do subclasses of PyTorch's modules, and direct calls to its functions.
    """
    for module in model.modules():
        module.__class__ = _SUBCLASSES.get(type(module), type(module))
    return model
