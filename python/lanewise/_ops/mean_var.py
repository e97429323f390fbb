"""Mean and variance."""

# mypy: no-warn-return-any
from __future__ import annotations

from typing import SupportsFloat

from numpy.typing import ArrayLike

from lanewise._ops import get_operators
from lanewise._ops.types import Array, Axis, DType


def mean_var(
    x: ArrayLike,
    axis: Axis = None,
    *,
    correction: SupportsFloat = 0,
    keepdims: bool = False,
    dtype: DType = None,
) -> tuple[Array, Array]:
    """The mean and the variance of the n values along `axis`, over all axes by default.

        mean = sum(x) / n
        variance = sum((x - mean)**2) / max(n - correction, 0)

    Both are NaN for an empty row.

    keepdims  Keep the reduced axes, with size 1.
    dtype     The results' type: by default x's, but float32 for 16-bit x.
    """
    return get_operators().mean_var(x, axis, correction, keepdims, dtype)
