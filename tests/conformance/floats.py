"""The four float types, and exact arithmetic on their spacing."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import finfo

F32, F16, BF16, F64 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.float64))
FLOATS = (F32, F16, BF16, F64)


def wider(*dtypes):
    """The type of the reference for a call that reads or writes `dtypes`."""
    if F64 not in dtypes:
        return F64
    if np.finfo(np.longdouble).nmant <= finfo(F64).nmant:
        pytest.skip("this platform has no float wider than f64 for the reference")
    return np.dtype(np.longdouble)


def largest(dtype):
    return float(finfo(dtype).max)


def smallest_normal(dtype):
    return float(finfo(dtype).smallest_normal)


def ulp(values, dtype):
    """The unit in the last place that each value would have in `dtype`."""
    _, exponent = np.frexp(np.maximum(np.abs(values), smallest_normal(dtype)))
    return np.ldexp(values.dtype.type(1), exponent - 1 - finfo(dtype).nmant)


def round_to(values, dtype):
    """Rounds once, to nearest even. `astype` rounds twice on its way to bf16."""
    unit = ulp(values, dtype)
    return (np.rint(values / unit) * unit).astype(dtype)


def every_value(dtype):
    """All 65536 values of a 16-bit type."""
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)
