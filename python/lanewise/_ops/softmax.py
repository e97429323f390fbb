"""Softmax and its relatives."""

from __future__ import annotations

from typing import Literal, SupportsFloat

from numpy.typing import ArrayLike

from lanewise._ops import get_operators
from lanewise._ops.types import Array, Axis, DType


def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    scale: SupportsFloat = 1.0,
    softcap: SupportsFloat | None = None,
    mask: ArrayLike | None = None,
    causal: bool = False,
    sink: ArrayLike | None = None,
    masked_rows: Literal["nan", "zero"] = "nan",
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """Probabilities along `axis`, which is an int, a tuple or None for all.

        z = softcap * tanh(scale * x / softcap) + mask
        out = exp(z) / (sum(exp(z)) + exp(sink))

    A logit of NaN or +inf makes its row NaN.

    scale        A number. With tensors, also a tensor of one element, which may require grad.
    softcap      Positive. With None, z = scale * x + mask.
    mask         Broadcasts to x. Floats are added. Booleans keep where true, and what
                 they exclude is ignored, even NaN.
    causal       Of Q queries on the last axis but one and K keys on the last, which
                 must be `axis`, query q sees keys 0 to q + K - Q.
    sink         One more logit for each row, unscaled, which is not output. It is a number,
                 or has x's rank, with size 1 along `axis` and wherever it broadcasts.
    masked_rows  'nan' or 'zero': the probabilities of a row that is all -inf.
    dtype        The result's type, by default x's.
    out          The array to write and return. It may be x.
    """
    return get_operators().softmax(
        x, axis, scale, softcap, mask, causal, sink, masked_rows, dtype, out
    )


def log_softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    scale: SupportsFloat = 1.0,
    softcap: SupportsFloat | None = None,
    mask: ArrayLike | None = None,
    causal: bool = False,
    sink: ArrayLike | None = None,
    masked_rows: Literal["nan", "zero"] = "nan",
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """The logarithm of `softmax`, with the same arguments and logits z.

        out = z - log(sum(exp(z)) + exp(sink))

    With masked_rows='zero', a row that is all -inf gives -inf.
    """
    return get_operators().log_softmax(
        x, axis, scale, softcap, mask, causal, sink, masked_rows, dtype, out
    )


def logsumexp(
    x: ArrayLike,
    axis: Axis = None,
    *,
    scale: SupportsFloat = 1.0,
    softcap: SupportsFloat | None = None,
    mask: ArrayLike | None = None,
    keepdims: bool = False,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """The logarithm of the denominator of `softmax`, over all axes by default.

        z = softcap * tanh(scale * x / softcap) + mask
        out = log(sum(exp(z)))

    It is -inf for a row that is empty or all -inf, and +inf for one with +inf and no NaN.

    keepdims  Keep the reduced axes, with size 1.
    dtype     The result's type: by default x's, but float32 for 16-bit x.
    """
    return get_operators().logsumexp(x, axis, scale, softcap, mask, keepdims, dtype, out)
