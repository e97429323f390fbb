"""Rotary position embedding and its tables."""

# mypy: no-warn-return-any
from __future__ import annotations

from collections.abc import Iterable
from typing import SupportsFloat, SupportsIndex

from numpy.typing import ArrayLike

from lanewise._ops import get_operators
from lanewise._ops.types import Array, DType, RotationLike


def rope(
    x: ArrayLike,
    cos: ArrayLike,
    sin: ArrayLike,
    rotation: RotationLike = "half",
    *,
    per_pair: bool = False,
    positions: ArrayLike | None = None,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """Rotary position embedding along the last axis.

        out = x * cos + (x @ M) * sin

    cos, sin   Of x's rank, with size 1 to broadcast on any axis but the last. That has an
               entry for each rotated element, in the output's order.
    rotation   'half', 'interleaved', a Rotation, or the matrix M. A matrix is analysed on
               every call, and Rotation.from_matrix does that once. CUDA reads one that is on
               x's GPU in place, as a dense product, except with `per_pair`.
    per_pair   The tables have an entry for each pair instead.
    positions  Integers of x's rank less one, with size 1 to broadcast. Each picks a row
               of cos and sin, which are then [P, width].
    dtype      The result's type, by default x's.
    out        The array to write and return. It may be x.
    """
    return get_operators().rope(x, cos, sin, rotation, per_pair, positions, dtype, out)


def rms_norm_rope(
    x: ArrayLike,
    weight: ArrayLike | None,
    cos: ArrayLike,
    sin: ArrayLike,
    rotation: RotationLike = "half",
    *,
    eps: SupportsFloat = 1e-6,
    weight_offset: SupportsFloat = 0.0,
    per_pair: bool = False,
    positions: ArrayLike | None = None,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """RMSNorm along the last axis, then RoPE, in one pass and with one rounding.

        out = rope(rms_norm(x, weight, ...), cos, sin, rotation, ...)

    The weight may be None.
    """
    return get_operators().rms_norm_rope(
        x, weight, cos, sin, rotation, eps, weight_offset, per_pair, positions, dtype, out
    )


def rope_tables(
    positions: ArrayLike,
    dim: SupportsIndex,
    *,
    base: SupportsFloat = 10000.0,
    frequencies: ArrayLike | None = None,
    sections: Iterable[SupportsIndex] | None = None,
    rotation: RotationLike = "half",
    per_pair: bool = False,
    dtype: DType = None,
) -> tuple[Array, Array]:
    """The tables (cos, sin) that rotate `dim` elements, computed in float64 and rounded once.

        angle of pair i = position * base**(-2 * i / dim)

    They have the shape of `positions`, followed by `dim`, or dim / 2 with `per_pair`.

    positions    Integers or floats.
    frequencies  One for each pair, in place of the powers of `base`.
    sections     For 2-D and 3-D models: the even widths, adding up to `dim`, that each
                 position axis rotates. The last axis of `positions` has an entry for each,
                 and is not in the tables. A section's width stands for `dim` above.
    rotation     As passed to `rope`, which reads the tables in its order.
    dtype        The tables' type, by default float32.
    """
    return get_operators().rope_tables(
        positions, dim, base, frequencies, sections, rotation, per_pair, dtype
    )
