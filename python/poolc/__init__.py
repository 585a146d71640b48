"""A just-in-time compiler for pooling.

>>> import numpy as np, poolc
>>> poolc.max_pool(np.array([3, 1, 4, 1, 5, 9]), 2)
array([3, 4, 9])

`compile` makes a `Kernel` to keep. `poolc.torch` and `poolc.onnx` serve those frameworks.
"""

from ._native import (
    VERSION,
    Error,
    Kernel,
    avg_pool,
    cache_clear,
    cache_size,
    compile,
    infer,
    interpret,
    lp_pool,
    max_pool,
    min_pool,
    sum_pool,
)
from ._unpool import max_unpool

__version__ = VERSION
__all__ = [
    "Error",
    "Kernel",
    "avg_pool",
    "cache_clear",
    "cache_size",
    "compile",
    "infer",
    "interpret",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "sum_pool",
]
