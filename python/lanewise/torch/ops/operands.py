"""Axes, shapes and types in decompositions and sharding rules, which reject what C rejects."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lanewise.torch._tensors import float_type

Axes = Sequence[int]


def get_compute_dtype(*tensors: Tensor | None) -> torch.dtype:
    dtypes = [float_type(tensor) for tensor in tensors if tensor is not None]
    return torch.float64 if torch.float64 in dtypes else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Unlike Tensor.to, this leaves no node in a traced graph if the type is unchanged."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def resolve_axes(x: Tensor, axis: Any) -> list[int]:
    """The reduced axes, non-negative and ascending."""
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return list(range(x.ndim))
    axes = [axis] if isinstance(axis, int) else list(axis)
    if any(not -x.ndim <= index < x.ndim for index in axes):
        raise IndexError(f"axis: {axis} is out of bounds for {x.ndim} dimensions")
    resolved = sorted({index % x.ndim for index in axes})
    if len(resolved) != len(axes):
        raise ValueError(f"axis: duplicate value in {axis}")
    return resolved


def get_row_length(x: Tensor, axes: Axes) -> Any:
    return math.prod(x.shape[axis] for axis in axes)


def get_statistic_shape(x: Tensor, axes: Axes) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]


def sum_rows(x: Tensor, axes: Axes) -> Tensor:
    """PyTorch takes an empty list of axes for all axes."""
    return x.sum(list(axes), keepdim=True) if axes else x


def drop_axes(statistic: Tensor, axes: Axes) -> Tensor:
    for axis in reversed(axes):
        statistic = statistic.squeeze(axis)
    return statistic


def move_axes(x: Tensor, source: Axes, destination: Axes) -> Tensor:
    """Tensor.movedim, which the TorchScript ONNX exporter lacks for several axes."""
    order = [axis for axis in range(x.ndim) if axis not in source]
    for index, axis in zip(destination, source, strict=True):
        order.insert(index, axis)
    return x if order == sorted(order) else x.permute(order)


def check_shape(
    name: str, operand: Tensor, shape: Sequence[int], can_broadcast: bool = True
) -> None:
    if torch.jit.is_tracing():  # sizes are tensors, and each comparison would warn
        return
    if operand.ndim != len(shape) or not all(
        (can_broadcast and actual == 1) or actual == expected
        for actual, expected in zip(operand.shape, shape, strict=True)
    ):
        hint = ", with size 1 to broadcast" if can_broadcast else ""
        raise ValueError(f"{name}: has shape {list(operand.shape)}; expected {list(shape)}{hint}")


def align_operand(operand: Tensor, operand_axes: Axes, rank: int) -> Tensor:
    """A view of `rank` dimensions, in which the operand's axes are at `operand_axes`."""
    for axis in range(min(operand_axes, default=rank), rank):
        if axis not in operand_axes:
            operand = operand.unsqueeze(axis - operand_axes[0])
    return operand


def reduce_gradient(gradient: Tensor, operand: Tensor, operand_axes: Axes | None = None) -> Tensor:
    """Sum a gradient of x's shape to the shape and type of an operand that broadcasts."""
    aligned = (
        operand if operand_axes is None else align_operand(operand, operand_axes, gradient.ndim)
    )
    return cast(gradient.sum_to_size(aligned.shape).reshape(operand.shape), float_type(operand))
