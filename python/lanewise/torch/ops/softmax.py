"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import lanewise as lw
from lanewise._ops import get_operators
from lanewise.torch import _compat, _fakes
from lanewise.torch._autograd import Call, Gradients, Node
from lanewise.torch._tensors import float_type
from lanewise.torch.ops.definition import ALL_AXES, LAST_AXIS, Definition, define_backward
from lanewise.torch.ops.operands import (
    Axes,
    cast,
    check_shape,
    drop_axes,
    get_compute_dtype,
    get_row_length,
    get_statistic_shape,
    move_axes,
    reduce_gradient,
    resolve_axes,
    sum_rows,
)

if TYPE_CHECKING:
    from lanewise.torch._sharding import Sharding

# ---- Autograd nodes ------------------------------------------------------------------------------


class Softmax(Node):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        (y, options), (x, mask, sink) = call, inputs
        ctx.options = options
        is_learnt_sink = sink is not None and ctx.needs_input_grad[3]
        if y.dtype != x.dtype or is_learnt_sink or options.get("softcap") is not None:
            ctx.save_for_backward(x, None, mask, sink)
        elif mask is not None and ctx.needs_input_grad[2]:
            # Given y, backward uses only the mask's shape and type.
            ctx.save_for_backward(None, y, mask.new_zeros(()).expand(mask.shape), None)
        else:
            ctx.save_for_backward(None, y, None, None)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        return _softmax_gradients(get_operators().softmax_backward, ctx, gradient)


class LogSoftmax(Softmax):
    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        return _softmax_gradients(get_operators().log_softmax_backward, ctx, gradient)


def _softmax_gradients(backward: Callable[..., Any], ctx: Any, gradient: Tensor) -> Gradients:
    x, y, mask, sink = ctx.saved_tensors
    options = ctx.options
    if mask is not None or sink is not None:
        _, _, of_mask, of_sink = ctx.needs_input_grad
        options = dict(options, mask=mask, sink=sink, mask_gradient=of_mask, sink_gradient=of_sink)
    return None, *backward(gradient, x, y, **options)


class LogSumExp(Node):
    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, mask = ctx.saved_tensors
        return None, *get_operators().logsumexp_backward(
            gradient, x, mask=mask, mask_gradient=ctx.needs_input_grad[2], **ctx.options
        )


# ---- Decompositions ------------------------------------------------------------------------------


def apply_scale(x: Tensor, scale: Tensor) -> Tensor:
    """x * scale in f32 or better, where an infinite or NaN x adds nothing to scale's gradient."""
    x = cast(x, get_compute_dtype(x))
    scale, is_finite = cast(scale, x.dtype), x.isfinite()
    return torch.where(is_finite, torch.where(is_finite, x, 0.0) * scale, x * scale.detach())


def _check_operands(
    x: Tensor, axes: Axes, mask: Tensor | None, causal: bool, sink: Tensor | None, masked_rows: str
) -> None:
    if mask is not None:
        check_shape("mask", mask, x.shape[max(x.ndim - mask.ndim, 0) :])
    if sink is not None and sink.ndim:
        check_shape("sink", sink, get_statistic_shape(x, axes))
    if causal and (x.ndim < 2 or list(axes) != [x.ndim - 1]):
        raise ValueError("causal: needs x of 2 or more dimensions, and axis to be the last")
    if masked_rows not in ("nan", "zero"):
        raise ValueError(f"masked_rows: expected 'nan' or 'zero', not {masked_rows!r}")


def _make_causal_indices(x: Tensor) -> tuple[Tensor, Tensor]:
    """The index of each key, and of the last key that each query sees."""
    query_count, key_count = x.shape[-2:]
    last_keys = torch.arange(query_count, device=x.device) + (key_count - query_count)
    return torch.arange(key_count, device=x.device), last_keys.unsqueeze(-1)


def _compute_logits(
    x: Tensor, scale: Any, softcap: float | None, mask: Tensor | None, causal: bool
) -> tuple[Tensor, Tensor | None]:
    """The logits, and the tanh in them if there is a softcap."""
    if softcap is not None and not softcap > 0:
        raise ValueError(f"softcap: expected a positive number or None, not {softcap}")
    keep = mask if mask is not None and mask.dtype == torch.bool else None
    if causal:
        keys, last_keys = _make_causal_indices(x)
        keep = keys <= last_keys if keep is None else keep & (keys <= last_keys)

    if isinstance(scale, Tensor):
        x = apply_scale(x, scale)
    elif scale != 1:
        x = x * scale
    tanh = None
    if softcap is not None and softcap != math.inf:
        # An excluded NaN would reach the derivative of tanh.
        tanh = torch.tanh((x if keep is None else torch.where(keep, x, 0.0)) / softcap)
        x = tanh * softcap
    if mask is not None and mask.dtype != torch.bool:
        x = x + cast(mask, x.dtype)
    return x if keep is None else torch.where(keep, x, -math.inf), tanh


def _flatten_rows(x: Tensor, axes: Axes) -> Tensor:
    """x with one last axis in place of `axes`."""
    kept_rank = x.ndim - len(axes)
    moved = move_axes(x, axes, range(kept_rank, x.ndim))
    if len(axes) == 1:
        return moved
    return moved.reshape([*moved.shape[:kept_rank], get_row_length(x, axes)])


def _unflatten_rows(rows: Tensor, shape: Any, axes: Axes) -> Tensor:
    if len(axes) != 1:
        rows = rows.reshape([*rows.shape[:-1], *(shape[axis] for axis in axes)])
    return move_axes(rows, range(rows.ndim - len(axes), rows.ndim), axes)


def _find_masked_rows(rows: Tensor) -> Tensor:
    return (rows != -math.inf).sum(-1, keepdim=True) == 0


def _normalize_logits(
    is_log: bool, logits: Tensor, axes: Axes, sink: Tensor | None, masked_rows: str
) -> tuple[Tensor, Tensor | None]:
    """The probabilities of the logits and of the sink, or their logarithms."""
    rows, statistic_shape = _flatten_rows(logits, axes), get_statistic_shape(logits, axes)
    if sink is not None:
        column = _flatten_rows(cast(sink, rows.dtype).expand(statistic_shape), axes)
        rows = torch.cat([rows, column], -1)
    normalize = torch.log_softmax if is_log else torch.softmax
    if sink is None and masked_rows == "nan":
        y = normalize(rows, -1)
    else:
        is_masked = _find_masked_rows(rows)
        y = normalize(torch.where(is_masked, 0.0, rows), -1)
        y = torch.where(is_masked, -math.inf if is_log else 0.0, y)
    if not _compat.is_exporting_onnx():  # the gradient of a masked output is ignored, even NaN
        y = torch.where(rows == -math.inf, y.detach(), y)
    if sink is None:
        return _unflatten_rows(y, logits.shape, axes), None
    return (
        _unflatten_rows(y[..., :-1], logits.shape, axes),
        _unflatten_rows(y[..., -1:], statistic_shape, axes),
    )


def decompose_softmax(
    is_log: bool,
    x: Tensor,
    axis: Any = -1,
    scale: Any = 1.0,
    softcap: float | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    sink: Tensor | None = None,
    masked_rows: str = "nan",
    dtype: torch.dtype | None = None,
) -> Tensor:
    axes, dtype = resolve_axes(x, axis), dtype or float_type(x)
    _check_operands(x, axes, mask, causal, sink, masked_rows)
    x = cast(x, torch.promote_types(get_compute_dtype(x), dtype))
    logits, _ = _compute_logits(x, scale, softcap, mask, causal)
    return cast(_normalize_logits(is_log, logits, axes, sink, masked_rows)[0], dtype)


def decompose_logsumexp(
    x: Tensor,
    axis: Any = None,
    scale: Any = 1.0,
    softcap: float | None = None,
    mask: Tensor | None = None,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    axes, dtype = resolve_axes(x, axis), dtype or get_compute_dtype(x)
    _check_operands(x, axes, mask, False, None, "nan")
    x = cast(x, torch.promote_types(get_compute_dtype(x), dtype))
    rows = _flatten_rows(_compute_logits(x, scale, softcap, mask, False)[0], axes)
    is_masked = _find_masked_rows(rows)  # whose derivative in torch.logsumexp is NaN
    total = torch.logsumexp(torch.where(is_masked, 0.0, rows), -1, keepdim=True)
    total = torch.where(is_masked, -math.inf, total).squeeze(-1)
    return cast(total.reshape(get_statistic_shape(x, axes)) if keepdims else total, dtype)


def _compute_x_gradient(logit_gradient: Tensor, scale: Any, tanh: Tensor | None) -> Tensor:
    return (logit_gradient if tanh is None else logit_gradient * (1 - tanh * tanh)) * scale


def decompose_softmax_backward(
    is_log: bool,
    out_gradient: Tensor,
    x: Tensor | None,
    y: Tensor | None,
    axis: Any = -1,
    scale: Any = 1.0,
    softcap: float | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    sink: Tensor | None = None,
    masked_rows: str = "nan",
    mask_gradient: bool = False,
    sink_gradient: bool = False,
    dtype: torch.dtype | None = None,
) -> Gradients:
    axes, compute_dtype = resolve_axes(out_gradient, axis), get_compute_dtype(out_gradient, x, y)
    dtype = dtype or float_type(y if x is None else x)
    tanh: Tensor | None = None
    sink_y: Any = None
    if x is not None:
        logits, tanh = _compute_logits(cast(x, compute_dtype), scale, softcap, mask, causal)
        y, sink_y = _normalize_logits(is_log, logits, axes, sink, masked_rows)
    y = cast(y, compute_dtype)

    gradient = cast(out_gradient, compute_dtype)
    gradient = torch.where(y == (-math.inf if is_log else 0.0), 0.0, gradient)
    log_gradient = gradient if is_log else gradient * y
    row_sum = sum_rows(log_gradient, axes)
    logit_gradient = log_gradient - (y.exp() if is_log else y) * row_sum
    return (
        cast(_compute_x_gradient(logit_gradient, scale, tanh), dtype),
        reduce_gradient(logit_gradient, mask) if mask_gradient else None,
        reduce_gradient(-(torch.exp(sink_y) if is_log else sink_y) * row_sum, sink)
        if sink_gradient
        else None,
    )


def decompose_logsumexp_backward(
    out_gradient: Tensor,
    x: Tensor,
    axis: Any = None,
    scale: Any = 1.0,
    softcap: float | None = None,
    mask: Tensor | None = None,
    mask_gradient: bool = False,
    dtype: torch.dtype | None = None,
) -> Gradients:
    axes, compute_dtype = resolve_axes(x, axis), get_compute_dtype(out_gradient, x)
    logits, tanh = _compute_logits(cast(x, compute_dtype), scale, softcap, mask, False)
    y, _ = _normalize_logits(False, logits, axes, None, "zero")
    logit_gradient = y * out_gradient.reshape(get_statistic_shape(x, axes))
    return (
        cast(_compute_x_gradient(logit_gradient, scale, tanh), dtype or float_type(x)),
        reduce_gradient(logit_gradient, mask) if mask_gradient else None,
    )


# ---- Sharding rules ------------------------------------------------------------------------------


def _gather_logsumexp(
    sharding: Sharding, x: Tensor, axes: Axes, is_result_replicated: bool, **options: Any
) -> Tensor:
    """Each shard's logsumexp. In f32, its rounding error would grow with the row's maximum."""
    local = lw.logsumexp(x, tuple(axes), keepdims=True, dtype=torch.float64, **options)
    return sharding.gather_statistics(local, axes, is_result_replicated)


def shard_softmax(
    function: Callable[..., Any],
    sharding: Sharding,
    x: Tensor,
    axis: Any = -1,
    mask: Tensor | None = None,
    causal: bool = False,
    sink: Tensor | None = None,
    masked_rows: str = "nan",
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """The logsumexp of the other shards is this shard's sink, so the fused kernels do the rest."""
    axes = resolve_axes(x, axis)
    _check_operands(x, axes, mask, causal, sink, masked_rows)
    local_x, mask = sharding.get_shard(x), sharding.get_shard(mask)
    sink = sharding.get_shard(sink, [None if axis in axes else axis for axis in range(x.ndim)])
    if causal and sharding.splits([x.ndim - 2, x.ndim - 1]):
        keys, last_keys = map(sharding.get_shard, _make_causal_indices(x))
        causal, keep = False, keys <= last_keys
        if mask is None or mask.dtype == torch.bool:
            mask = keep if mask is None else mask & keep
        else:
            local_x, mask = local_x.masked_fill(~keep, 0), torch.where(keep, mask, -math.inf)

    if sharding.splits(axes):
        totals = _gather_logsumexp(sharding, local_x, axes, False, mask=mask, **options)
        has_nan_rows = sink is None and masked_rows == "nan"
        if sink is not None:
            totals = torch.cat([totals, sink.double().expand(1, *totals.shape[1:])])
        is_other = torch.arange(len(totals), device=x.device) != sharding.get_shard_index(axes)
        sink = lw.logsumexp(totals, 0, mask=is_other.view(-1, *[1] * x.ndim))
        if has_nan_rows:
            sink = sink.masked_fill((totals == -math.inf).all(0), math.nan)
        masked_rows = "zero"
    options.update(mask=mask, causal=causal, sink=sink, masked_rows=masked_rows, dtype=dtype)
    return sharding.make_result(function(local_x, tuple(axes), **options))


def shard_logsumexp(
    sharding: Sharding,
    x: Tensor,
    axis: Any = None,
    mask: Tensor | None = None,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    axes, dtype = resolve_axes(x, axis), dtype or get_compute_dtype(x)
    _check_operands(x, axes, mask, False, None, "nan")
    local_x, mask = sharding.get_shard(x), sharding.get_shard(mask)
    if sharding.splits(axes):
        totals = _gather_logsumexp(sharding, local_x, axes, True, mask=mask, **options)
        total = lw.logsumexp(totals, 0, dtype=dtype)
    else:
        total = lw.logsumexp(local_x, tuple(axes), mask=mask, keepdims=True, dtype=dtype, **options)
    return sharding.make_statistic(total if keepdims else drop_axes(total, axes), axes, keepdims)


# ---- Schemas -------------------------------------------------------------------------------------

_LOGITS = "float scale=1.0, float? softcap=None, Tensor? mask=None"
_SOFTMAX = f'{LAST_AXIS}, {_LOGITS}, bool causal=False, Tensor? sink=None, str masked_rows="nan"'
_SOFTMAX_BACKWARD = f"Tensor out_gradient, Tensor? x, Tensor? y, {_SOFTMAX}"

DEFINITIONS = {
    "softmax": Definition(
        f"Tensor x, {_SOFTMAX}",
        1,
        _fakes.same_shape,
        functools.partial(decompose_softmax, False),
        Softmax,
        functools.partial(shard_softmax, lw.softmax),
    ),
    "log_softmax": Definition(
        f"Tensor x, {_SOFTMAX}",
        1,
        _fakes.same_shape,
        functools.partial(decompose_softmax, True),
        LogSoftmax,
        functools.partial(shard_softmax, lw.log_softmax),
    ),
    "logsumexp": Definition(
        f"Tensor x, {ALL_AXES}, {_LOGITS}, bool keepdims=False",
        1,
        _fakes.statistic,
        decompose_logsumexp,
        LogSumExp,
        shard_logsumexp,
    ),
    "softmax_backward": define_backward(
        _SOFTMAX_BACKWARD, ("mask", "sink"), functools.partial(decompose_softmax_backward, False)
    ),
    "log_softmax_backward": define_backward(
        _SOFTMAX_BACKWARD, ("mask", "sink"), functools.partial(decompose_softmax_backward, True)
    ),
    "logsumexp_backward": define_backward(
        f"Tensor out_gradient, Tensor x, {ALL_AXES}, {_LOGITS}",
        ("mask",),
        decompose_logsumexp_backward,
    ),
}
