"""LayerNorm, RMSNorm and GroupNorm, and the forms that first add a residual."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

import lanewise as lw
from lanewise._ops import get_operators
from lanewise.torch import _compat, _fakes
from lanewise.torch._autograd import Call, Gradients, Node
from lanewise.torch._tensors import float_type
from lanewise.torch.ops.definition import LAST_AXIS, Definition, define_backward
from lanewise.torch.ops.mean_var import (
    average_rows,
    center_rows,
    compute_moments,
    merge_moments,
    merge_shard_moments,
)
from lanewise.torch.ops.operands import (
    Axes,
    align_operand,
    cast,
    check_shape,
    get_compute_dtype,
    move_axes,
    reduce_gradient,
    resolve_axes,
)

if TYPE_CHECKING:
    from lanewise.torch._sharding import Sharding

# ---- Autograd nodes ------------------------------------------------------------------------------


def _mark_returned_stats(call: Call, *sources: Tensor) -> None:
    """Statistics that are returned have no gradient."""
    result, _ = call
    returns_stats = isinstance(result, tuple) and isinstance(result[-1], lw.Welford)
    if returns_stats and any(source.requires_grad for source in sources):
        # With this mark, C rejects a read of the Welford where that would drop a gradient.
        result[-1]._moments.requires_grad_()


def _affine_gradients(
    backward: Callable[..., Gradients], ctx: Any, gradient: Tensor, **more: Any
) -> Gradients:
    x, weight, bias = ctx.saved_tensors
    of_weight, of_bias = ctx.needs_input_grad[-2:]
    return backward(
        gradient,
        x,
        weight=weight,
        bias=bias,
        weight_gradient=of_weight,
        bias_gradient=of_bias,
        **more,
        **ctx.options,
    )


def _rms_gradients(ctx: Any, gradient: Tensor, of_sum: Tensor | None = None) -> Gradients:
    x, weight = ctx.saved_tensors
    of_weight = ctx.needs_input_grad[-1]
    gradients: Gradients = get_operators().rms_norm_backward(
        gradient, x, weight, sum_gradient=of_sum, weight_gradient=of_weight, **ctx.options
    )
    return gradients


class LayerNorm(Node):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        _mark_returned_stats(call, inputs[0])
        return Node.forward(ctx, call, *inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: None) -> Gradients:
        return None, *_affine_gradients(get_operators().layer_norm_backward, ctx, gradient)


class GroupNorm(Node):
    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        return None, *_affine_gradients(get_operators().group_norm_backward, ctx, gradient)


class RMSNorm(Node):
    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        return None, *_rms_gradients(ctx, gradient)


class AddLayerNorm(Node):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        x, residual, *affine = inputs
        ctx.set_materialize_grads(False)
        _mark_returned_stats(call, x, residual)
        total = call[0][1]
        return Node.forward(ctx, call, total, *affine)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, of_sum: Tensor | None, *_: None) -> Gradients:
        if gradient is None:
            return None, of_sum, of_sum, None, None
        gradients = _affine_gradients(
            get_operators().layer_norm_backward, ctx, gradient, sum_gradient=of_sum
        )
        return None, gradients[0], *gradients


class AddRMSNorm(AddLayerNorm):
    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, of_sum: Tensor | None, *_: None) -> Gradients:
        if gradient is None:
            return None, of_sum, of_sum, None
        gradients = _rms_gradients(ctx, gradient, of_sum)
        return None, gradients[0], *gradients


# ---- Decompositions ------------------------------------------------------------------------------


def get_affine_axes(name: str, operand: Tensor | None, x: Tensor, axes: Axes) -> Axes:
    """The axes of x along which a weight or bias lies."""
    if operand is None or operand.ndim == 0:
        return []
    operand_axes = range(x.ndim) if operand.ndim == x.ndim else axes
    check_shape(name, operand, [x.shape[axis] for axis in operand_axes])
    return operand_axes


def _apply_affine(
    y: Tensor, axes: Axes, weight: Tensor | None, bias: Tensor | None, weight_offset: float = 0.0
) -> Tensor:
    if weight is not None:
        weight = align_operand(weight, get_affine_axes("weight", weight, y, axes), y.ndim)
        y = y * _add_offset(cast(weight, y.dtype), weight_offset)
    if bias is not None:
        bias = align_operand(bias, get_affine_axes("bias", bias, y, axes), y.ndim)
        y = y + cast(bias, y.dtype)
    return y


def _add_offset(weight: Tensor, weight_offset: float) -> Tensor:
    return weight + weight_offset if weight_offset else weight


def _resolve_eps(is_centered: bool, eps: float | None) -> float:
    if eps is None:
        return 1e-5 if is_centered else 1e-6
    if not eps >= 0:
        raise ValueError(f"eps: is {eps}; expected 0 or more")
    return eps


def _standardize(is_centered: bool, x: Tensor, axes: Axes, eps: float) -> tuple[Tensor, Tensor]:
    """The normalised rows and their rstd.

    They are in f64, where no f32 square overflows, except for ONNX, whose runtimes may lack f64.
    """
    x = cast(x, get_compute_dtype(x) if _compat.is_exporting_onnx() else torch.float64)
    x = center_rows(x, axes) if is_centered else x
    rstd = (average_rows(x * x, axes) + eps).rsqrt()
    return x * rstd, rstd


def _export_onnx_norm(
    is_centered: bool,
    x: Tensor,
    axes: Axes,
    eps: float,
    weight: Tensor | None,
    bias: Tensor | None,
    weight_offset: float,
) -> Tensor:
    """The ATen operator that becomes LayerNormalization or RMSNormalization."""
    x, last_axes = cast(x, get_compute_dtype(x)), range(x.ndim - len(axes), x.ndim)
    rows, shape = move_axes(x, axes, last_axes), [x.shape[axis] for axis in axes]
    fused = {}
    if weight is not None and list(weight.shape) == shape and weight.ndim == len(axes):
        fused["weight"], weight = _add_offset(cast(weight, x.dtype), weight_offset), None
    if bias is not None and weight is None and list(bias.shape) == shape:
        fused["bias"], bias = cast(bias, x.dtype), None
    normalize = functional.layer_norm if is_centered else functional.rms_norm
    if torch.jit.is_tracing():  # its exporter needs constant sizes, though it uses only their count
        shape = list(map(int, shape))
        if "weight" not in fused:
            fused["weight"] = rows.new_ones([x.shape[axis] for axis in axes])
    y = move_axes(normalize(rows, shape, eps=eps, **fused), last_axes, axes)
    return _apply_affine(y, axes, weight, bias, weight_offset)


def decompose_norm(
    is_centered: bool,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: Any = -1,
    eps: float | None = None,
    weight_offset: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    axes, eps = resolve_axes(x, axis), _resolve_eps(is_centered, eps)
    # The TorchScript exporter has no RMSNormalization.
    if _compat.is_exporting_onnx() and axes and (is_centered or not torch.jit.is_tracing()):
        y = _export_onnx_norm(is_centered, x, axes, eps, weight, bias, weight_offset)
    else:
        y, _ = _standardize(is_centered, x, axes, eps)
        y = _apply_affine(y, axes, weight, bias, weight_offset)
    return cast(y, dtype or float_type(x))


def _add_residual(x: Tensor, residual: Tensor) -> Tensor:
    check_shape("residual", residual, x.shape, can_broadcast=False)
    dtype = torch.promote_types(float_type(x), float_type(residual))
    return cast(x, dtype) + cast(residual, dtype)


def decompose_add_norm(
    is_centered: bool, x: Tensor, residual: Tensor, dtype: torch.dtype | None = None, **options: Any
) -> tuple[Tensor, Tensor]:
    total = _add_residual(x, residual)
    return decompose_norm(is_centered, total, dtype=dtype or float_type(x), **options), total


def check_groups(x: Tensor, groups: int) -> None:
    if x.ndim < 2:
        raise ValueError(f"x: has {x.ndim} dimensions; expected [N, C, ...]")
    if not torch.jit.is_tracing() and (groups <= 0 or x.shape[1] % groups):
        raise ValueError(f"groups: is {groups}; expected a divisor of the {x.shape[1]} channels")


def _split_groups(x: Tensor, groups: int) -> tuple[Tensor, Axes]:
    """x as [N, groups, C / groups, ...], and the axes of a group."""
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    return grouped, range(2, grouped.ndim)


def decompose_group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    check_groups(x, groups)
    y, _ = _standardize(True, *_split_groups(x, groups), _resolve_eps(True, eps))
    return cast(_apply_affine(y.reshape(x.shape), [1], weight, bias), dtype or float_type(x))


def _compute_x_gradient(
    is_centered: bool, gradient: Tensor, normalized: Tensor, rstd: Tensor, axes: Axes
) -> Tensor:
    """`gradient` is that of `normalized`."""
    projected = gradient - normalized * average_rows(gradient * normalized, axes)
    return rstd * (projected - average_rows(gradient, axes) if is_centered else projected)


def _reduce_affine_gradient(terms: Tensor, operand: Tensor | None, axes: Axes) -> Tensor:
    return reduce_gradient(terms, operand, get_affine_axes("weight", operand, terms, axes))


def decompose_norm_backward(
    is_centered: bool,
    out_gradient: Tensor,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: Any = -1,
    eps: float | None = None,
    weight_offset: float = 0.0,
    stats: lw.Welford | None = None,
    sum_gradient: Tensor | None = None,
    weight_gradient: bool = False,
    bias_gradient: bool = False,
    dtype: torch.dtype | None = None,
) -> Gradients:
    axes, eps = resolve_axes(x, axis), _resolve_eps(is_centered, eps)
    gradient = cast(out_gradient, torch.float64)
    weighted = _apply_affine(gradient, axes, weight, None, weight_offset)
    if stats is None:
        normalized, rstd = _standardize(is_centered, x, axes, eps)
        x_gradient = _compute_x_gradient(is_centered, weighted, normalized, rstd, axes)
    else:
        mean, rstd = (torch.as_tensor(value) for value in (stats.mean, stats.rstd(eps)))
        normalized, x_gradient = (x - mean) * rstd, weighted * rstd
    gradients = (
        cast(x_gradient if sum_gradient is None else x_gradient + sum_gradient, dtype or x.dtype),
        _reduce_affine_gradient(gradient * normalized, weight, axes) if weight_gradient else None,
        _reduce_affine_gradient(gradient, bias, axes) if bias_gradient else None,
    )
    return gradients if is_centered else gradients[:2]


def decompose_group_norm_backward(
    out_gradient: Tensor,
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    weight_gradient: bool = False,
    bias_gradient: bool = False,
    dtype: torch.dtype | None = None,
) -> Gradients:
    gradient = cast(out_gradient, torch.float64)
    normalized, rstd = _standardize(True, *_split_groups(x, groups), eps)
    weighted, axes = _split_groups(_apply_affine(gradient, [1], weight, None), groups)
    x_gradient = _compute_x_gradient(True, weighted, normalized, rstd, axes)
    normalized = normalized.reshape(x.shape)
    return (
        cast(x_gradient.reshape(x.shape), dtype or float_type(x)),
        _reduce_affine_gradient(gradient * normalized, weight, [1]) if weight_gradient else None,
        _reduce_affine_gradient(gradient, bias, [1]) if bias_gradient else None,
    )


# ---- Sharding rules ------------------------------------------------------------------------------


def _get_affine_shards(
    sharding: Sharding, x: Tensor, axes: Axes, **operands: Tensor | None
) -> dict[str, Any]:
    return {
        name: sharding.get_shard(operand, get_affine_axes(name, operand, x, axes))
        for name, operand in operands.items()
    }


def _standardize_shard(is_centered: bool, x: Tensor, moments: Tensor, eps: float) -> Tensor:
    """Normalise x by the f64 moments of whole rows."""
    (count, mean, m2), x = moments, cast(x, get_compute_dtype(x))
    if not is_centered:
        return x * (m2 / count + mean.square() + eps).rsqrt().to(x.dtype)
    pivot = mean.detach().to(x.dtype)  # with the remainder, it keeps the digits of a large mean
    return (x - pivot - (mean - pivot).to(x.dtype)) * (m2 / count + eps).rsqrt().to(x.dtype)


def normalize_shard(
    is_centered: bool,
    sharding: Sharding,
    x: Tensor,
    local_x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: Any = -1,
    eps: float | None = None,
    weight_offset: float = 0.0,
    dtype: torch.dtype | None = None,
    residual: Tensor | None = None,
) -> Any:
    """The local results of a norm. `local_x` and `residual` are shards already."""
    axes, eps = resolve_axes(x, axis), _resolve_eps(is_centered, eps)
    affine = _get_affine_shards(sharding, x, axes, weight=weight, bias=bias)
    if not sharding.splits(axes):
        name = "layer_norm" if is_centered else "rms_norm"
        operands = [local_x] if residual is None else [local_x, residual]
        return getattr(lw, name if residual is None else f"add_{name}")(
            *operands,
            **{key: operand for key, operand in affine.items() if operand is not None},
            axis=tuple(axes),
            eps=eps,
            weight_offset=weight_offset,
            dtype=dtype,
        )
    total = local_x if residual is None else _add_residual(local_x, residual)
    moments = merge_shard_moments(sharding, compute_moments(total, axes), axes)
    y = _standardize_shard(is_centered, total, moments, eps)
    y = cast(_apply_affine(y, axes, **affine, weight_offset=weight_offset), dtype or float_type(x))
    return y if residual is None else (y, total)


def shard_norm(is_centered: bool, sharding: Sharding, x: Tensor, **options: Any) -> Tensor:
    y = normalize_shard(is_centered, sharding, x, sharding.get_shard(x), **options)
    return sharding.make_result(y)


def shard_add_norm(
    is_centered: bool, sharding: Sharding, x: Tensor, residual: Tensor, **options: Any
) -> tuple[Tensor, ...]:
    check_shape("residual", residual, x.shape, can_broadcast=False)
    local_x, residual = sharding.get_shard(x), sharding.get_shard(residual)
    results = normalize_shard(is_centered, sharding, x, local_x, residual=residual, **options)
    return tuple(map(sharding.make_result, results))


def shard_group_norm(
    sharding: Sharding,
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    check_groups(x, groups)
    eps, group_size = _resolve_eps(True, eps), max(x.shape[1] // groups, 1)
    local_x, spatial_axes = sharding.get_shard(x), range(2, x.ndim)
    affine = _get_affine_shards(sharding, x, [1], weight=weight, bias=bias)
    if not sharding.splits(spatial_axes) and sharding.is_aligned(1, group_size):
        local_groups = max(local_x.shape[1] // group_size, 1)
        y = lw.group_norm(local_x, local_groups, **affine, eps=eps, dtype=dtype)
        return sharding.make_result(y)

    # Merge the local channels of each group, and then the shards.
    indices = sharding.get_shard(torch.arange(x.shape[1], device=x.device) // group_size, [1])

    def sum_groups(values: Tensor) -> Tensor:
        shape = len(values), groups, *values.shape[2:]
        return values.new_zeros(shape).index_add(1, indices, values)

    moments = compute_moments(local_x, spatial_axes)
    moments = merge_moments(moments, sum_groups, lambda merged: merged.index_select(1, indices))
    moments = merge_shard_moments(sharding, moments, range(1, x.ndim))
    y = _standardize_shard(True, local_x, moments.index_select(2, indices), eps)
    return sharding.make_result(cast(_apply_affine(y, [1], **affine), dtype or float_type(x)))


# ---- Schemas -------------------------------------------------------------------------------------

_AFFINE = "Tensor? weight=None, Tensor? bias=None"
_LAYER_NORM = f"{_AFFINE}, {LAST_AXIS}, float eps=1e-05, float weight_offset=0.0"
RMS_SCALE = "float eps=1e-06, float weight_offset=0.0"
_RMS_NORM = f"Tensor? weight=None, {LAST_AXIS}, {RMS_SCALE}"
_GROUP_NORM = f"Tensor x, int groups, {_AFFINE}, float eps=1e-05"


def _define_norms(
    name: str, is_centered: bool, parameters: str, node: type[Node], add_node: type[Node]
) -> dict[str, Definition]:
    def bind(function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(function, is_centered)

    return {
        name: Definition(
            f"Tensor x, {parameters}",
            1,
            _fakes.same_shape,
            bind(decompose_norm),
            node,
            bind(shard_norm),
        ),
        f"add_{name}": Definition(
            f"Tensor x, Tensor residual, {parameters}",
            2,
            _fakes.with_sum,
            bind(decompose_add_norm),
            add_node,
            bind(shard_add_norm),
        ),
        f"{name}_backward": define_backward(
            f"Tensor out_gradient, Tensor x, {parameters}, Tensor? sum_gradient=None",
            ("weight", "bias") if is_centered else ("weight",),
            bind(decompose_norm_backward),
        ),
    }


DEFINITIONS = {
    **_define_norms("layer_norm", True, _LAYER_NORM, LayerNorm, AddLayerNorm),
    **_define_norms("rms_norm", False, _RMS_NORM, RMSNorm, AddRMSNorm),
    "group_norm": Definition(
        _GROUP_NORM, 1, _fakes.same_shape, decompose_group_norm, GroupNorm, shard_group_norm
    ),
    "group_norm_backward": define_backward(
        f"Tensor out_gradient, {_GROUP_NORM}", ("weight", "bias"), decompose_group_norm_backward
    ),
}
