"""rope, rms_norm_rope and rope_tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import lanewise as lw
from lanewise._ops import get_operators
from lanewise.torch import _fakes, _rotations
from lanewise.torch._autograd import Call, Gradients, Node
from lanewise.torch._tensors import float_type
from lanewise.torch.ops import norm, rope_gradients
from lanewise.torch.ops.definition import Definition, define_backward
from lanewise.torch.ops.operands import cast, check_shape, get_compute_dtype

if TYPE_CHECKING:
    from lanewise.torch._sharding import Sharding

# ---- Autograd nodes ------------------------------------------------------------------------------


def _keep_rope(ctx: Any, call: Call, rotation: Any, *tensors: Tensor | None) -> Any:
    """A matrix is saved last. Any other rotation is an attribute."""
    is_matrix = isinstance(rotation, Tensor)
    ctx.rotation = None if is_matrix else rotation or "half"
    ctx.per_pair = call[1].pop("per_pair", False)
    return Node.forward(ctx, call, *tensors, rotation if is_matrix else None)


class Rope(Node):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        x, cos, sin, rotation, positions = inputs
        ctx.x_type = x.dtype if ctx.needs_input_grad[1] else None
        needs_x = any(ctx.needs_input_grad[2:])
        return _keep_rope(ctx, call, rotation, x if needs_x else None, cos, sin, positions)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, cos, sin, positions, matrix = ctx.saved_tensors
        turn = rope_gradients.Turn(cos, sin, ctx.rotation or matrix, ctx.per_pair, positions)
        of_x = turn.of_x(gradient, ctx.x_type) if ctx.x_type else None
        if x is None:
            return None, of_x, None, None, None, None
        return None, of_x, *turn.of_operands(gradient, x, *ctx.needs_input_grad[2:5]), None


class RMSNormRope(Node):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        x, weight, cos, sin, rotation, positions = inputs
        return _keep_rope(ctx, call, rotation, x, weight, cos, sin, positions)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, weight, cos, sin, positions, matrix = ctx.saved_tensors
        _, _, needs_weight, *requested, _ = ctx.needs_input_grad
        turn = rope_gradients.Turn(cos, sin, ctx.rotation or matrix, ctx.per_pair, positions)
        wide = get_compute_dtype(x, gradient)  # no rounding between the two steps
        of_norm = get_operators().rms_norm_backward(
            turn.of_x(gradient, wide), x, weight, weight_gradient=needs_weight, **ctx.options
        )
        of_turn: Gradients = (None, None, None)
        if any(requested):
            normed = lw.rms_norm(x, weight, dtype=wide, **ctx.options)
            of_turn = turn.of_operands(gradient, normed, *requested)
        return None, *of_norm, *of_turn, None


class RopeTables(Node):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        positions, frequencies, rotation = inputs
        if ctx.needs_input_grad[3]:
            raise ValueError("rotation: requires grad, but only orders the tables; detach it")
        return _keep_rope(ctx, call, rotation, positions, frequencies)

    @staticmethod
    def backward(ctx: Any, of_cos: Tensor, of_sin: Tensor) -> Gradients:
        positions, frequencies, matrix = ctx.saved_tensors
        layout = None if ctx.per_pair else ctx.rotation or matrix
        gradients = rope_gradients.of_tables(
            of_cos, of_sin, layout, positions, frequencies, **ctx.options
        )
        return None, *gradients, None


# ---- Decompositions ------------------------------------------------------------------------------


def _resolve_rotation(rotation: Any, dim: int) -> Any:
    """A Rotation of `dim` elements, or a matrix that is a tensor."""
    if isinstance(rotation, Tensor):
        check_shape("rotation", rotation, [dim, dim], can_broadcast=False)
        return rotation
    if not isinstance(rotation, lw.Rotation):
        return lw.Rotation(int(dim), rotation or "half")
    if not torch.jit.is_tracing() and rotation.dim != dim:
        raise ValueError(f"rotation: has dim {rotation.dim}; expected {dim}")
    return rotation


def _has_pairing(rotation: Any) -> bool:
    return isinstance(rotation, lw.Rotation) and rotation.pairing is not None


def _get_matrix(rotation: Any, device: torch.device) -> Tensor:
    matrix = rotation if isinstance(rotation, Tensor) else torch.tensor(rotation.matrix)
    return matrix.to(device, torch.float64)


def _split_blocks(x: Tensor, widths: Sequence[int] | None) -> Sequence[Tensor]:
    return x.split(list(widths), -1) if widths else [x]


def _concatenate(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _split_pairs(block: Tensor, pairing: str) -> Sequence[Tensor]:
    return block.chunk(2, -1) if pairing == "half" else (block[..., 0::2], block[..., 1::2])


def _join_pairs(first: Tensor, second: Tensor, pairing: str) -> Tensor:
    if pairing == "half":
        return torch.cat([first, second], -1)
    return torch.stack([first, second], -1).flatten(first.ndim - 1)


def _expand_pair_table(table: Tensor, rotation: Any) -> Tensor:
    """An entry for each element, from one for each pair."""
    if _has_pairing(rotation):
        blocks = _split_blocks(table, [width // 2 for width in rotation.blocks or ()])
        return _concatenate([_join_pairs(block, block, rotation.output) for block in blocks])
    if isinstance(rotation, lw.Rotation):  # C raises if the matrix has no pairs
        lw.rope_tables(np.zeros(0), rotation.length, rotation=rotation)
    # The pairs of a matrix are numbered in the order of their first elements.
    partners = _get_matrix(rotation, table.device).abs().argmax(0)
    indices = torch.arange(len(partners), device=table.device)
    pair_indices = (indices < partners).cumsum(0) - 1
    return table.index_select(-1, pair_indices[torch.minimum(indices, partners)])


def _read_table(table: Tensor, rotation: Any, per_pair: bool, positions: Tensor | None) -> Tensor:
    """The entry for each rotated element of x."""
    if positions is not None:  # unlike indexing, this rejects a negative position
        table = functional.embedding(positions.long(), table)
    return _expand_pair_table(table, rotation) if per_pair else table


def _check_tables(
    x: Tensor, cos: Tensor, sin: Tensor, width: int, positions: Tensor | None
) -> None:
    if positions is not None:
        if positions.is_floating_point() or positions.dtype == torch.bool:
            raise TypeError(f"positions: has type {positions.dtype}; expected integers")
        check_shape("positions", positions, x.shape[:-1])
    for name, table in ("cos", cos), ("sin", sin):
        check_shape(name, table, [*(x.shape[:-1] if positions is None else cos.shape[:1]), width])
        check_shape(name, table, [*table.shape[:-1], width], can_broadcast=False)


def _multiply_matrix(x: Tensor, rotation: Any, is_transposed: bool) -> Tensor:
    if isinstance(rotation, lw.Rotation):
        matrix = rotation.matrix.T if is_transposed else rotation.matrix
        if (np.count_nonzero(matrix, 0) == 1).all():  # an inf or NaN must stay in its pair
            sources = torch.tensor(np.abs(matrix).argmax(0), device=x.device)
            return x.index_select(-1, sources) * torch.tensor(matrix.sum(0)).to(x)
    # In f64, which neither autocast nor TF32 narrows.
    dense = _get_matrix(rotation, x.device)
    return cast(x.double() @ (dense.T if is_transposed else dense), x.dtype)


def _rotate(
    is_transposed: bool,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    rotation: Any = "half",
    per_pair: bool = False,
    positions: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """RoPE, or its transpose as a linear map of x."""
    rotation, dtype = _resolve_rotation(rotation, x.shape[-1]), dtype or float_type(x)
    dim, start, length = rope_gradients.get_span(rotation, x.shape[-1])
    _check_tables(x, cos, sin, length // 2 if per_pair else length, positions)
    compute_dtype = torch.promote_types(get_compute_dtype(x, cos, sin), dtype)
    x, cos, sin = (cast(tensor, compute_dtype) for tensor in (x, cos, sin))
    cos, sin = (_read_table(table, rotation, per_pair, positions) for table in (cos, sin))

    if not _has_pairing(rotation):
        if is_transposed:
            return cast(x * cos + _multiply_matrix(x * sin, rotation, True), dtype)
        return cast(x * cos + _multiply_matrix(x, rotation, False) * sin, dtype)

    source, destination = rotation.pairing, rotation.output
    rotated = x if length == dim else x[..., start : start + length]
    parts = [x[..., :start]] if start else []
    blocks = (_split_blocks(tensor, rotation.blocks) for tensor in (rotated, cos, sin))
    for block, block_cos, block_sin in zip(*blocks, strict=True):
        if is_transposed:
            a_cos, b_cos = _split_pairs(block * block_cos, destination)
            a_sin, b_sin = _split_pairs(block * block_sin, destination)
            parts.append(_join_pairs(a_cos + b_sin, b_cos - a_sin, source))
        else:
            a, b = _split_pairs(block, source)
            block = block if source == destination else _join_pairs(a, b, destination)
            parts.append(block * block_cos + _join_pairs(-b, a, destination) * block_sin)
    if start + length < dim:
        parts.append(x[..., start + length :])
    return cast(_concatenate(parts), dtype)


def decompose_rope(x: Tensor, **options: Any) -> Tensor:
    return _rotate(False, x, **options)


def decompose_rope_backward(out_gradient: Tensor, **options: Any) -> Tensor:
    return _rotate(True, out_gradient, **options)


def decompose_rms_norm_rope(
    x: Tensor,
    weight: Tensor | None,
    eps: float | None = None,
    weight_offset: float = 0.0,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    normalized = norm.decompose_norm(
        False, x, weight, eps=eps, weight_offset=weight_offset, dtype=get_compute_dtype(x)
    )
    return decompose_rope(normalized, dtype=dtype or float_type(x), **options)


def decompose_rope_tables(
    positions: Tensor,
    dim: int,
    base: float = 10000.0,
    frequencies: Tensor | None = None,
    sections: Sequence[int] | None = None,
    rotation: Any = "half",
    per_pair: bool = False,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    widths = list(sections or [dim])
    if sum(widths) != dim or any(width <= 0 or width % 2 for width in widths):
        raise ValueError(f"dim: is {dim}; expected the sum of positive even widths, not {widths}")
    if sections:
        check_shape("positions", positions, [*positions.shape[:-1], len(widths)], False)
    if frequencies is None:
        frequencies = rope_gradients.compute_frequencies(base, widths, positions.device)
    check_shape("frequencies", frequencies, [dim // 2], can_broadcast=False)

    columns = positions.split(1, -1) if sections else [positions.unsqueeze(-1)]
    parts = zip(columns, frequencies.double().split([width // 2 for width in widths]), strict=True)
    angles = _concatenate([column.double() * part for column, part in parts])
    if not per_pair:
        is_prepared = isinstance(rotation, lw.Rotation) and rotation.length == dim
        layout = rotation if is_prepared else _resolve_rotation(rotation, dim)
        angles = _expand_pair_table(angles, layout)
    return cast(angles.cos(), dtype or torch.float32), cast(angles.sin(), dtype or torch.float32)


# ---- Sharding rules ------------------------------------------------------------------------------


def _rotate_columns(
    sharding: Sharding,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    rotation: Any,
    per_pair: bool,
    positions: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """RoPE of a shard of the last axis, where the elements of a pair may be on different ranks."""
    dim = int(sharding.shape[-1])
    rotation = _resolve_rotation(rotation, dim)
    if not _has_pairing(rotation):
        raise ValueError(
            "rotation: is a matrix, which needs whole rows, but x is sharded on its last axis; "
            "pass a pairing, or shard another axis"
        )
    # On the numbers 1 to dim, RoPE gives the signed column of x that each table multiplies.
    numbers, ones = np.arange(1.0, dim + 1), np.ones(rotation.length)
    sources = lw.rope(numbers, ones, 0 * ones, rotation).astype(int) - 1
    partners = lw.rope(numbers, 0 * ones, ones, rotation).astype(int)
    dependencies = np.stack([sources, np.abs(partners) - 1], 1).tolist()
    x, columns, indices = sharding.exchange_columns(x, dependencies)

    def make_indices(values: Any) -> Tensor:
        return torch.tensor(list(values), dtype=torch.long, device=x.device)

    compute_dtype = torch.promote_types(get_compute_dtype(x, cos, sin), dtype)
    x, cos, sin = (cast(tensor, compute_dtype) for tensor in (x, cos, sin))
    cos, sin = (_read_table(table, rotation, per_pair, positions) for table in (cos, sin))
    entries = make_indices(columns) - rotation.start
    clamped = entries.clamp(0, rotation.length - 1)
    offsets = {column: offset for offset, column in enumerate(indices)}
    source, partner = (
        x.index_select(-1, make_indices(offsets[dependencies[column][side]] for column in columns))
        for side in (0, 1)
    )
    signs = make_indices(1 if partners[column] > 0 else -1 for column in columns)
    y = source * cos.index_select(-1, clamped) + partner * (signs * sin.index_select(-1, clamped))
    return cast(torch.where(entries == clamped, y, source), dtype)


def _get_table_shards(
    sharding: Sharding,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    rotation: Any = "half",
    per_pair: bool = False,
    positions: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> dict[str, Any]:
    """The local arguments of `rope` besides x. Tables keep their whole width."""
    length = rope_gradients.get_span(rotation, x.shape[-1])[2]
    _check_tables(x, cos, sin, length // 2 if per_pair else length, positions)
    table_axes = [*range(x.ndim - 1), None] if positions is None else [None, None]
    is_matrix = isinstance(rotation, Tensor)
    return {
        "cos": sharding.get_shard(cos, table_axes),
        "sin": sharding.get_shard(sin, table_axes),
        "rotation": sharding.get_shard(rotation, [None, None]) if is_matrix else rotation,
        "per_pair": per_pair,
        "positions": sharding.get_shard(positions, range(x.ndim - 1)),
        "dtype": dtype or float_type(x),
    }


def shard_rope(sharding: Sharding, x: Tensor, **options: Any) -> Tensor:
    local_x, options = sharding.get_shard(x), _get_table_shards(sharding, x, **options)
    if sharding.splits([x.ndim - 1]):
        return sharding.make_result(_rotate_columns(sharding, local_x, **options))
    return sharding.make_result(lw.rope(local_x, **options))


def shard_rms_norm_rope(
    sharding: Sharding,
    x: Tensor,
    weight: Tensor | None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    **options: Any,
) -> Tensor:
    local_x, options = sharding.get_shard(x), _get_table_shards(sharding, x, **options)
    norm_options: dict[str, Any] = {"eps": eps, "weight_offset": weight_offset}
    if sharding.splits([x.ndim - 1]):
        normalized = norm.normalize_shard(
            False, sharding, x, local_x, weight, dtype=get_compute_dtype(x), **norm_options
        )
        return sharding.make_result(_rotate_columns(sharding, normalized, **options))
    weight = sharding.get_shard(weight, norm.get_affine_axes("weight", weight, x, [x.ndim - 1]))
    return sharding.make_result(lw.rms_norm_rope(local_x, weight, **norm_options, **options))


def shard_rope_tables(
    sharding: Sharding,
    positions: Tensor,
    frequencies: Tensor | None = None,
    sections: Sequence[int] | None = None,
    rotation: Any = "half",
    **options: Any,
) -> tuple[Tensor, ...]:
    if sections:
        sharding = sharding.replicate_axis(positions.ndim - 1)
    if isinstance(rotation, Tensor):
        rotation = sharding.get_shard(rotation, [None, None])
    tables = lw.rope_tables(
        sharding.get_shard(positions),
        frequencies=sharding.get_shard(frequencies, [None]),
        sections=sections,
        rotation=rotation,
        **options,
    )
    shape = [*(positions.shape[:-1] if sections else positions.shape), tables[0].shape[-1]]
    return tuple(sharding.make_result(table, shape) for table in tables)


# ---- Schemas -------------------------------------------------------------------------------------

_ROPE = f"Tensor cos, Tensor sin, {_rotations.SCHEMA}, bool per_pair=False, Tensor? positions=None"
_TABLES = "float base=10000.0, Tensor? frequencies=None, int[]? sections=None"

DEFINITIONS = {
    "rope": Definition(
        f"Tensor x, {_ROPE}", 1, _fakes.same_shape, decompose_rope, Rope, shard_rope
    ),
    "rms_norm_rope": Definition(
        f"Tensor x, Tensor? weight, {_ROPE}, {norm.RMS_SCALE}",
        1,
        _fakes.same_shape,
        decompose_rms_norm_rope,
        RMSNormRope,
        shard_rms_norm_rope,
    ),
    "rope_tables": Definition(
        f"Tensor positions, int dim, {_TABLES}, {_rotations.SCHEMA}, bool per_pair=False",
        2,
        _fakes.tables,
        decompose_rope_tables,
        RopeTables,
        shard_rope_tables,
    ),
    "rope_backward": define_backward(f"Tensor out_gradient, {_ROPE}", (), decompose_rope_backward),
}
