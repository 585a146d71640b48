from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypedDict, final, type_check_only

from typing_extensions import Self, Unpack

__all__ = [
    "VERSION",
    "Error",
    "Kernel",
    "OpenMp",
    "avg_pool",
    "cache_clear",
    "cache_size",
    "cached",
    "compile",
    "dtype_of",
    "infer",
    "interpret",
    "lp_pool",
    "max_pool",
    "min_pool",
    "spans",
    "sum_pool",
]

_Spec: TypeAlias = dict[str, Any] | str
_PerAxis: TypeAlias = int | Sequence[int]

@type_check_only
class _Keys(TypedDict, total=False):
    layout: str
    stride: _PerAxis | None
    dilation: _PerAxis
    pad: int | str | Sequence[int | Sequence[int]]
    ceil: bool | str
    output_size: int | Sequence[int | None]
    border: str
    fill: float
    count_pad: bool
    divisor: float
    p: float | str
    indices: bool
    nan: str

@type_check_only
class _PoolingFunction(Protocol):
    def __call__(
        self,
        x: Any,
        kernel: _PerAxis | str | None = None,
        *,
        out: Any = None,
        threads: int | None = None,
        **keys: Unpack[_Keys],
    ) -> Any: ...

@type_check_only
class _Inferred(TypedDict):
    shape: list[int | None] | None
    pads_begin: list[int | None] | None
    pads_end: list[int | None] | None

VERSION: str
max_pool: _PoolingFunction
min_pool: _PoolingFunction
avg_pool: _PoolingFunction
sum_pool: _PoolingFunction
lp_pool: _PoolingFunction

class Error(ValueError): ...

@final
class Kernel:
    def __new__(cls, spec: _Spec, threads: int | None = None, target: str = "native") -> Self: ...
    def __call__(self, x: Any, out: Any = None) -> Any: ...
    def backward(self, dy: Any, x: Any = None, indices: Any = None, out: Any = None) -> Any: ...
    def unpool(self, y: Any, indices: Any, out: Any = None) -> Any: ...
    def ir(self, after: str | None = None) -> str: ...
    def assembly(self) -> str: ...
    @property
    def spec(self) -> dict[str, Any]: ...
    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    @property
    def schedule(self) -> str: ...

@final
class OpenMp:
    @staticmethod
    def of_library(path: str) -> OpenMp | None: ...

def compile(spec: _Spec, threads: int | None = None, target: str = "native") -> Kernel: ...
def infer(spec: _Spec) -> _Inferred: ...
def interpret(spec: _Spec, x: Any, dy: Any = None) -> Any: ...
def cached(
    spec: _Spec, shape: Sequence[int], dtype: str, threads: int | None = None, openmp: OpenMp | None = None
) -> Kernel: ...
def cache_clear() -> None: ...
def cache_size() -> int: ...
def spans(spec: _Spec, shape: Sequence[int], dtype: str) -> list[list[int] | None]: ...
def dtype_of(array: Any) -> str: ...
