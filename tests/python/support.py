"""What the test files share."""

import ml_dtypes
import numpy as np

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "bool": np.bool_,
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "u16": np.uint16,
    "i32": np.int32,
    "i64": np.int64,
}
STEM = {"op": "max", "shape": [2, 3, 12, 14], "layout": "NCHW", "kernel": 3, "stride": 2, "pad": 1}


def random(shape, dtype=np.float32, seed=0):
    """Small whole numbers, so that sums are exact in any order and ties are common."""
    least = -8 if np.dtype(dtype).kind not in "ub" else 0
    return np.random.default_rng(seed).integers(least, 9, shape).astype(dtype)


def assert_same(got, want, tolerance=0.0):
    """Compares two arrays, or two tuples of them: types, shapes and values."""
    assert isinstance(got, tuple) == isinstance(want, tuple)
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=tolerance, atol=tolerance)
