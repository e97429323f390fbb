"""LayerNorm, RMSNorm and GroupNorm."""

# mypy: no-warn-return-any
from __future__ import annotations

from typing import Literal, SupportsFloat, SupportsIndex, overload

from numpy.typing import ArrayLike

from lanewise._core import Welford
from lanewise._ops import get_operators
from lanewise._ops.types import Array, Axis, DType


@overload
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: Literal[False] = False,
    dtype: DType = None,
    out: Array | None = None,
) -> Array: ...
@overload
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: Literal[True],
    dtype: DType = None,
    out: Array | None = None,
) -> tuple[Array, Welford]: ...
@overload
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: bool,
    dtype: DType = None,
    out: Array | None = None,
) -> Array | tuple[Array, Welford]: ...
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: bool = False,
    dtype: DType = None,
    out: Array | None = None,
) -> Array | tuple[Array, Welford]:
    """Centre and scale x along `axis`, which is an int, a tuple or None for all.

        out = (x - mean) / sqrt(variance + eps) * (weight + weight_offset) + bias

    weight, bias   Each has x's rank, with size 1 to broadcast, or lies along the reduced
                   axes in ascending order, or is a float. An integer raises TypeError.
    weight_offset  Added to the weight, if there is one, without rounding to its type.
    stats          A Welford over the same axes, to use in place of x's own statistics:
                   x is then one chunk of longer rows.
    return_stats   Return (out, a Welford of the statistics that were used).
    dtype          The result's type, by default x's.
    out            The array to write and return. It may be x.
    """
    return get_operators().layer_norm(
        x, weight, bias, axis, eps, weight_offset, stats, return_stats, dtype, out
    )


def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-6,
    weight_offset: SupportsFloat = 0.0,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """Scale x by its root mean square along `axis`. The arguments are as in `layer_norm`.

    out = x / sqrt(mean(x**2) + eps) * (weight + weight_offset)
    """
    return get_operators().rms_norm(x, weight, axis, eps, weight_offset, dtype, out)


@overload
def add_layer_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: Literal[False] = False,
    dtype: DType = None,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> tuple[Array, Array]: ...
@overload
def add_layer_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: Literal[True],
    dtype: DType = None,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> tuple[Array, Array, Welford]: ...
@overload
def add_layer_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: bool,
    dtype: DType = None,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> tuple[Array, Array] | tuple[Array, Array, Welford]: ...
def add_layer_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    return_stats: bool = False,
    dtype: DType = None,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> tuple[Array, Array] | tuple[Array, Array, Welford]:
    """Add a residual and normalise the sum, in one pass. Returns (out, sum).

        sum = x + residual
        out = layer_norm(sum, ...)

    The sum is rounded to its type before it is normalised. That type is the narrowest that
    holds both x and the residual, unless `sum_out` has another.

    residual      Of x's shape.
    return_stats  Return (out, sum, a Welford of the statistics that were used).
    dtype         The type of `out`, by default x's.
    sum_out       The array that gets the sum. It may be the residual.
    """
    return get_operators().add_layer_norm(
        x,
        residual,
        weight,
        bias,
        axis,
        eps,
        weight_offset,
        stats,
        return_stats,
        dtype,
        out,
        sum_out,
    )


def add_rms_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-6,
    weight_offset: SupportsFloat = 0.0,
    dtype: DType = None,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> tuple[Array, Array]:
    """As `add_layer_norm`, for RMSNorm. Returns (out, sum).

    sum = x + residual
    out = rms_norm(sum, ...)
    """
    return get_operators().add_rms_norm(
        x, residual, weight, axis, eps, weight_offset, dtype, out, sum_out
    )


def group_norm(
    x: ArrayLike,
    groups: SupportsIndex,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: SupportsFloat = 1e-5,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """LayerNorm of x [N, C, ...] over each sample's `groups` runs of C / groups channels.

        out = (x - mean) / sqrt(variance + eps) * weight + bias

    The weight and bias have shape [C], or x's rank. For channels-last data, pass a
    transposed view: the result has the same order in memory.
    """
    return get_operators().group_norm(x, groups, weight, bias, eps, dtype, out)
