"""Each operator's results without their values, in the layout that C gives them.

The arguments have the names of the Python API. C checks their shapes when the call really runs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lanewise.torch._tensors import float_type


def compute_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """Dense strides, with the axes ordered as by `order`. See dense_strides in layout.c."""
    # This import takes most of a second, which eager code need not pay.
    from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

    spacing = [step if guard_or_true(n > 1) else 0 for n, step in zip(shape, order, strict=True)]
    axes = list(range(len(shape)))
    for axis in range(len(shape)):
        place = axis
        for earlier in reversed(range(axis)):
            other = spacing[axes[earlier]]
            if guard_or_true(other != 0) and guard_or_false(other < spacing[axis]):
                axes[place], place = axes[earlier], earlier
        axes[place] = axis

    strides, stride = [0] * len(shape), 1
    for axis in reversed(axes):
        strides[axis] = stride
        stride *= torch.sym_max(shape[axis], 1)
    return strides


def _empty(like: Tensor, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype) -> Tensor:
    return like.new_empty_strided(shape, compute_strides(shape, order), dtype=dtype)


def _like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return _empty(x, x.shape, x.stride(), dtype or float_type(x))


def same_shape(x: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return _like(x, dtype)


def with_sum(
    x: Tensor, residual: Tensor, dtype: torch.dtype | None = None, **_: Any
) -> tuple[Tensor, Tensor]:
    return _like(x, dtype), _like(x, torch.promote_types(float_type(x), float_type(residual)))


def statistic(
    x: Tensor,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    **_: Any,
) -> Tensor:
    if isinstance(axis, int):
        axis = [axis] if x.ndim else []
    if any(not -x.ndim <= one < x.ndim for one in axis or ()):
        raise IndexError(f"axis: {axis} is out of bounds for {x.ndim} dimensions")
    reduced = range(x.ndim) if axis is None else [one % x.ndim for one in axis]
    kept = [one for one in range(x.ndim) if keepdims or one not in reduced]
    shape = [1 if one in reduced else x.shape[one] for one in kept]
    dtype = dtype or torch.promote_types(float_type(x), torch.float32)
    return _empty(x, shape, [x.stride(one) for one in kept], dtype)


def two_statistics(**arguments: Any) -> tuple[Tensor, Tensor]:
    return statistic(**arguments), statistic(**arguments)


def tables(
    positions: Tensor,
    dim: int,
    sections: Sequence[int] | None = None,
    per_pair: bool = False,
    dtype: torch.dtype | None = None,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    shape = [
        *(positions.shape[:-1] if sections else positions.shape),
        dim // 2 if per_pair else dim,
    ]
    cos = _empty(positions, shape, [0] * len(shape), dtype or torch.float32)
    return cos, torch.empty_like(cos)


def gradients(operands: Sequence[str], **arguments: Any) -> Any:
    """That of x, and of each of the other operands that a flag asks for."""
    like = next(arguments[n] for n in ("x", "y", "out_gradient") if arguments.get(n) is not None)
    of_x = _like(like, arguments.get("dtype"))
    others = [_like(arguments[n]) if arguments.get(f"{n}_gradient") else None for n in operands]
    return (of_x, *others) if others else of_x
