"""mean_var, and the mergeable moments that the norms share with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import lanewise as lw
from lanewise._ops import get_operators
from lanewise.torch import _fakes
from lanewise.torch._autograd import Call, Gradients, Node
from lanewise.torch._tensors import float_type
from lanewise.torch.ops.definition import ALL_AXES, Definition, define_backward
from lanewise.torch.ops.operands import (
    Axes,
    cast,
    drop_axes,
    get_compute_dtype,
    get_row_length,
    get_statistic_shape,
    resolve_axes,
    sum_rows,
)

if TYPE_CHECKING:
    from lanewise.torch._sharding import Sharding

# ---- Autograd node -------------------------------------------------------------------------------


class MeanVar(Node):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        ctx.set_materialize_grads(False)
        return Node.forward(ctx, call, *inputs)

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor | None, of_variance: Tensor | None) -> Gradients:
        if of_mean is None and of_variance is None:
            return None, None
        (x,) = ctx.saved_tensors
        return None, get_operators().mean_var_backward(of_mean, of_variance, x, **ctx.options)


# ---- Decompositions ------------------------------------------------------------------------------


def average_rows(x: Tensor, axes: Axes) -> Tensor:
    return x.mean(list(axes), keepdim=True) if axes else x


def center_rows(x: Tensor, axes: Axes) -> Tensor:
    """x less its mean. The second pass removes the rounding error of the first."""
    shifted = x - average_rows(x.detach(), axes)
    return shifted - average_rows(shifted, axes)


def _count_degrees_of_freedom(x: Tensor, axes: Axes, correction: float) -> Tensor:
    """A tensor, so that a traced graph holds for any row length."""
    row_length = torch.ones((), dtype=torch.float64, device=x.device) * get_row_length(x, axes)
    return (row_length - correction).clamp(min=0)


def decompose_mean_var(
    x: Tensor,
    axis: Any = None,
    correction: float = 0.0,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, ...]:
    axes, dtype = resolve_axes(x, axis), dtype or get_compute_dtype(x)
    x = cast(x, torch.float64)
    m2 = sum_rows(center_rows(x, axes).square(), axes)
    results = average_rows(x, axes), m2 / _count_degrees_of_freedom(x, axes, correction)
    return tuple(cast(result if keepdims else drop_axes(result, axes), dtype) for result in results)


def decompose_mean_var_backward(
    mean_gradient: Tensor | None,
    variance_gradient: Tensor | None,
    x: Tensor,
    axis: Any = None,
    correction: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    axes = resolve_axes(x, axis)
    shape, gradient = get_statistic_shape(x, axes), torch.zeros_like(x, dtype=torch.float64)
    if mean_gradient is not None:
        gradient = gradient + mean_gradient.double().reshape(shape) / get_row_length(x, axes)
    if variance_gradient is not None:
        factor = 2 * variance_gradient.double() / _count_degrees_of_freedom(x, axes, correction)
        gradient = gradient + center_rows(x.double(), axes) * factor.reshape(shape)
    return cast(gradient, dtype or float_type(x))


# ---- Sharding rule -------------------------------------------------------------------------------


def compute_moments(x: Tensor, axes: Axes) -> Tensor:
    """(count, mean, M2) of each row in f64, stacked on a new first axis. All 0 for an empty row."""
    count = get_row_length(x, axes)
    if count == 0:  # the sum keeps x in the graph, so that this rank joins backward's collective
        mean = variance = sum_rows(x.double(), axes)
    else:
        mean, variance = lw.mean_var(x, tuple(axes), keepdims=True, dtype=torch.float64)
    return torch.stack([torch.full_like(mean, count), mean, variance * count])


def merge_moments(
    moments: Tensor,
    reduce: Callable[[Tensor], Tensor] = lambda parts: parts.sum(0),
    broadcast: Callable[[Tensor], Tensor] = lambda merged: merged,
) -> Tensor:
    """Chan's formula for many parts, which by default lie along the second axis of `moments`."""
    counts, means, m2s = moments.unbind()
    counts = counts.detach()
    count = reduce(counts)
    weights = counts / broadcast(count).clamp(min=1)
    pivot = reduce(weights * means.detach())
    mean = pivot + reduce(weights * (means - broadcast(pivot)))  # exact if all means are equal
    deviations = torch.where(counts > 0, means - broadcast(mean), 0.0)
    return torch.stack([count, mean, reduce(m2s + counts * deviations.square())])


def merge_shard_moments(
    sharding: Sharding, moments: Tensor, axes: Axes, is_result_replicated: bool = False
) -> Tensor:
    gathered = sharding.gather_statistics(moments, axes, is_result_replicated)
    return merge_moments(gathered.transpose(0, 1))


def shard_mean_var(
    sharding: Sharding,
    x: Tensor,
    axis: Any = None,
    correction: float = 0.0,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, ...]:
    axes, dtype = resolve_axes(x, axis), dtype or get_compute_dtype(x)
    local_x = sharding.get_shard(x)
    if sharding.splits(axes) and get_row_length(x, axes) > 0:
        _, mean, m2 = merge_shard_moments(sharding, compute_moments(local_x, axes), axes, True)
        results = mean.to(dtype), (m2 / _count_degrees_of_freedom(x, axes, correction)).to(dtype)
    else:
        results = lw.mean_var(
            local_x, tuple(axes), correction=correction, keepdims=True, dtype=dtype
        )
    return tuple(
        sharding.make_statistic(result if keepdims else drop_axes(result, axes), axes, keepdims)
        for result in results
    )


# ---- Schemas -------------------------------------------------------------------------------------

_MEAN_VAR = f"Tensor x, {ALL_AXES}, float correction=0.0"

DEFINITIONS = {
    "mean_var": Definition(
        f"{_MEAN_VAR}, bool keepdims=False",
        2,
        _fakes.two_statistics,
        decompose_mean_var,
        MeanVar,
        shard_mean_var,
    ),
    "mean_var_backward": define_backward(
        f"Tensor? mean_gradient, Tensor? variance_gradient, {_MEAN_VAR}",
        (),
        decompose_mean_var_backward,
    ),
}
