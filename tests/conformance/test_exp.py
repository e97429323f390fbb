"""A sweep of exp, which softmax shows bare: softmax([0, x]) is [1, exp(x)] / (1 + exp(x)).

To see the worst errors, run this file with `-rP`.
"""

import numpy as np
import pytest

from . import bounds
from .checks import check, large
from .floats import BF16, F16, F32, F64, every_value, smallest_normal, ulp


def arguments(dtype, count):
    """All of a 16-bit type, and otherwise an even spread over both the range and its binades."""
    if dtype.itemsize == 2:
        x = every_value(dtype)
        return x[x <= 0]
    reach = -np.log(smallest_normal(dtype)) * 1.2
    return -np.concatenate([np.linspace(0, reach, count), np.geomspace(1e-9, reach, count // 8)])


@pytest.mark.parametrize(
    ("dtype", "count"),
    [
        (F16, None),
        (BF16, None),
        (F32, 1 << 18),
        (F64, 1 << 16),
        large(F32, 1 << 21),
    ],
)
def test_exp_is_within_its_bound_everywhere(device, dtype, count):
    x = arguments(dtype, count).astype(dtype)
    pairs = np.stack([np.zeros_like(x), x], axis=1)
    expected, result = bounds.softmax(dtype, pairs), device.softmax(pairs)
    expected.check(result)

    value = expected.value[:, 1]
    error = np.where(value < smallest_normal(dtype), 0, result[:, 1].astype(value.dtype) - value)
    ulps = np.abs(error) / ulp(value, dtype)
    share = np.nan_to_num(np.abs(error) / (expected.interval[1][:, 1] - value))
    print(f"{dtype}: {ulps.max():.2f} ulp at {float(x[ulps.argmax()])!r}", end=", ")
    print(f"{share.max():.0%} of the bound at {float(x[share.argmax()])!r}")


@pytest.mark.parametrize("dtype", [F32, F16, BF16, F64])
def test_exp_in_long_rows_about_any_maximum(device, rng, dtype):
    """A back end may subtract a pivot other than the maximum, which the sweep's 0 would hide."""
    maxima = rng.choice([-1, 1], (64, 1)) * np.geomspace(0.1, 6e4, 64)[:, None]
    check(device, "softmax", (maxima - rng.uniform(0, 90, (64, 500))).astype(dtype))
