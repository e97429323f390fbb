"""The vmap rule: a batch is one more kept axis, so it takes one call of the fused kernel."""

from typing import Any

import torch
from torch import Tensor

from lanewise import _core
from lanewise.torch import _compat
from lanewise.torch.ops.norm import check_groups, get_affine_axes
from lanewise.torch.ops.operands import resolve_axes

# Operands that cannot broadcast, so an unbatched one is expanded.
_FULL_OPERANDS = (
    *("x", "y", "out_gradient", "residual"),
    *("sum_gradient", "mean_gradient", "variance_gradient"),
)
# In the order of a backward operator's results, after x.
_GRADIENT_OPERANDS = ("weight", "bias"), ("mask", "sink")


def _get_shared_operands(arguments: dict[str, Any]) -> tuple[str, ...]:
    """Those of which a kernel takes one for all rows."""
    has_positions = arguments.get("positions") is not None
    return "scale", "rotation", *(("cos", "sin") if has_positions else ())


def can_fuse_batch(name: str, arguments: dict[str, Any]) -> bool:
    shared = map(arguments.get, _get_shared_operands(arguments))
    return name != "rope_tables" and not any(
        isinstance(operand, Tensor) and _compat.is_batched(operand) for operand in shared
    )


def run_batched(
    name: str, batch_size: int, arguments: dict[str, Any], batch_dims: dict[str, int]
) -> Any:
    """The results, with the batch on axis 0. `batch_dims` has the batched arguments' axes."""
    operands = {
        key: value.movedim(batch_dims[key], 0) if key in batch_dims else value.unsqueeze(0)
        for key, value in arguments.items()
        if isinstance(value, Tensor) and key not in _get_shared_operands(arguments)
    }
    sample = _make_sample(next(operands[key] for key in _FULL_OPERANDS if key in operands))
    if arguments.get("causal") and sample.ndim < 2:  # C would take the batch for the queries
        raise ValueError(f"causal: needs x of 2 or more dimensions, not {sample.ndim}")

    options = dict(arguments)
    default_axis = None if name.startswith(("logsumexp", "mean_var")) else -1
    axes = resolve_axes(sample, arguments.get("axis", default_axis))
    is_grouped = name.startswith("group_norm")
    if is_grouped:
        check_groups(sample, options["groups"])
        axes = [1]
    elif "rope" not in name:
        options["axis"] = tuple(axis + 1 for axis in axes)

    for key, operand in operands.items():
        if key in _FULL_OPERANDS or arguments.get(f"{key}_gradient"):
            operand = operand.expand(batch_size, *operand.shape[1:])
        options[key] = _align_operand(key, operand, sample, axes)
    results = _run_group_norm(name, **options) if is_grouped else getattr(_core, name)(**options)

    if not name.endswith("_backward") or isinstance(results, Tensor):
        return results
    keys = _GRADIENT_OPERANDS["norm" not in name]
    return results[0], *(
        None if gradient is None else gradient.reshape(batch_size, *operands[key].shape[1:])
        for key, gradient in zip(keys, results[1:], strict=False)
    )


def _make_sample(batch: Tensor) -> Tensor:
    """A tensor with the shape of one sample, which an empty batch has too."""
    return torch.empty(batch.shape[1:], device="meta")


def _align_operand(key: str, operand: Tensor, x: Tensor, axes: list[int]) -> Tensor:
    """Give an operand of a lower rank than x that rank, after its batch axis."""
    shape = operand.shape[1:]
    if key in ("weight", "bias"):
        sizes = dict(zip(get_affine_axes(key, _make_sample(operand), x, axes), shape, strict=True))
        return operand.reshape(operand.shape[0], *(sizes.get(axis, 1) for axis in range(x.ndim)))
    if key == "mask" or (key == "sink" and not shape):
        return operand.reshape(operand.shape[0], *[1] * (x.ndim - len(shape)), *shape)
    return operand


def _run_group_norm(name: str, groups: int, **arguments: Any) -> Any:
    """As LayerNorm of the view [batch, N, groups, C / groups, ...]."""
    x = arguments["x"]
    channel_count = x.shape[2]
    for key, value in arguments.items():
        if isinstance(value, Tensor):
            is_broadcast = value.shape[2] != channel_count
            sizes = (1, 1) if is_broadcast else (groups, channel_count // groups)
            arguments[key] = value.unflatten(2, sizes)
    function = getattr(_core, name.replace("group", "layer"))
    results = function(**arguments, axis=tuple(range(3, x.ndim + 1)))
    if isinstance(results, Tensor):
        return results.flatten(2, 3)
    return results[0].flatten(2, 3), *results[1:]
