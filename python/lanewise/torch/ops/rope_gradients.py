"""The gradients of RoPE's tables, matrix and frequencies, composed from other operators."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import lanewise as lw
from lanewise._ops import get_operators
from lanewise.torch.ops.operands import get_compute_dtype


def compute_frequencies(base: float, widths: Sequence[int], device: torch.device) -> Tensor:
    """The default frequency of each pair, in f64."""
    if not 0 < base < math.inf:
        raise ValueError(f"base: is {base}; expected a positive finite number")
    frequencies = [base ** (-index / width) for width in widths for index in range(0, width, 2)]
    return torch.tensor(frequencies, dtype=torch.float64, device=device)


def get_span(rotation: Any, dim: int) -> tuple[int, int, int]:
    """The size of the last axis, and the start and length of its turned part."""
    if isinstance(rotation, lw.Rotation):
        return rotation.dim, rotation.start, rotation.length
    return dim, 0, dim


def _pair_of_each_element(rotation: Any, dim: int, device: torch.device) -> Tensor:
    """RoPE itself says which, when it is given each pair's number as its cosine."""
    dim, start, length = get_span(rotation, dim)
    numbers = torch.arange(length // 2, dtype=torch.float32, device=device)
    if isinstance(rotation, Tensor):
        rotation = rotation.detach()
    rotated = lw.rope(numbers.new_ones(dim), numbers, 0 * numbers, rotation, per_pair=True)
    return rotated.narrow(0, start, length).long()


def _as_rows(values: Tensor) -> Tensor:
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])


def _sum_pairs(values: Tensor, pairs: Tensor) -> Tensor:
    sums = values.new_zeros(*values.shape[:-1], values.shape[-1] // 2)
    return sums.index_add(-1, pairs, values)


class Turn(NamedTuple):
    """The arguments of `rope`, less x."""

    cos: Tensor
    sin: Tensor
    rotation: Any
    per_pair: bool
    positions: Tensor | None

    def of_x(self, gradient: Tensor, dtype: torch.dtype) -> Tensor:
        cos, sin, rotation, per_pair, positions = self
        return get_operators().rope_backward(
            gradient, cos, sin, rotation, per_pair=per_pair, positions=positions, dtype=dtype
        )

    def of_operands(
        self, gradient: Tensor, x: Tensor, of_cos: bool, of_sin: bool, of_matrix: bool
    ) -> tuple[Tensor | None, ...]:
        return (
            self._of_table(self.cos, gradient, x, 1, 0) if of_cos else None,
            self._of_table(self.sin, gradient, x, 0, 1) if of_sin else None,
            self._of_matrix(gradient, x) if of_matrix else None,
        )

    def _pairs(self, x: Tensor) -> Tensor:
        return _pair_of_each_element(self.rotation, x.shape[-1], x.device)

    def _of_table(self, table: Tensor, gradient: Tensor, x: Tensor, cos: int, sin: int) -> Tensor:
        """RoPE is linear in its tables: with constants 1 and 0, it gives what one multiplies."""
        _, start, length = get_span(self.rotation, x.shape[-1])
        wide = get_compute_dtype(x, gradient, table)
        ones = torch.ones([1] * (x.ndim - 1) + [length], dtype=wide, device=x.device)
        factor = lw.rope(x, cos * ones, sin * ones, self.rotation, dtype=wide)
        terms = (factor * gradient).narrow(-1, start, length)

        rows = table.shape[:-1] if self.positions is None else self.positions.shape
        sums = terms.sum_to_size(*rows, length)
        if self.per_pair:
            sums = _sum_pairs(sums, self._pairs(x))
        if self.positions is None:
            return sums
        positions = self.positions.reshape(-1).long()
        return sums.new_zeros(table.shape).index_add(0, positions, _as_rows(sums))

    def _of_matrix(self, gradient: Tensor, x: Tensor) -> Tensor:
        sin = self.sin if self.positions is None else self.sin[self.positions.long()]
        if self.per_pair:
            sin = sin[..., self._pairs(x)]
        # In f64, which neither autocast nor TF32 narrows.
        product = _as_rows(x.double()).T @ _as_rows(gradient.double() * sin)
        return product.to(self.rotation.device)


def of_tables(
    of_cos: Tensor,
    of_sin: Tensor,
    rotation: Any,
    positions: Tensor,
    frequencies: Tensor | None,
    dim: int,
    base: float = 10000.0,
    sections: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `rope_tables`. `rotation` is None for tables with an entry for each pair."""
    of_cos, of_sin = of_cos.double(), of_sin.double()
    if rotation is not None:
        pairs = _pair_of_each_element(rotation, dim, positions.device)
        of_cos, of_sin = _sum_pairs(of_cos, pairs), _sum_pairs(of_sin, pairs)
    cos, sin = lw.rope_tables(
        positions,
        dim,
        base=base,
        frequencies=frequencies,
        sections=sections,
        per_pair=True,
        dtype=torch.float64,
    )
    of_angles = of_sin * cos - of_cos * sin

    widths = list(sections or [dim])
    pair_counts = [width // 2 for width in widths]
    rates = compute_frequencies(base, widths, cos.device) if frequencies is None else frequencies
    by_section = [part.sum(-1) for part in (of_angles * rates).split(pair_counts, -1)]
    of_positions = torch.stack(by_section, -1).reshape(positions.shape)
    if frequencies is None:
        return of_positions, None

    columns = positions.split(1, -1) if sections else [positions.unsqueeze(-1)]
    parts = zip(of_angles.split(pair_counts, -1), columns, strict=True)
    terms = torch.cat([part * column for part, column in parts], -1)
    return of_positions, terms.sum_to_size(frequencies.shape)
