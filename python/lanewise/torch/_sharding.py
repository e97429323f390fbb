"""Runs an operator on the local shards of DTensors. Imported when the first DTensor is seen.

Every step is a differentiable DTensor operation, so autograd derives the backward pass.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from lanewise.torch import _compat
from lanewise.torch._fakes import compute_strides


def _get_axis(placement: Any) -> int | None:
    """The axis of a Shard, or of the strided shard that FSDP2 and views produce."""
    return getattr(placement, "dim", None)


def _move_placement(placement: Any, axis: int) -> Any:
    if type(placement) is Shard:
        return Shard(axis)
    return type(placement)(axis, split_factor=placement.split_factor)


class Sharding(NamedTuple):
    """How x, and so the work of one call, is distributed. No placement is Partial."""

    mesh: Any
    placements: Sequence[Any]
    shape: Sequence[int]
    strides: Sequence[int]

    def _find_mesh_dims(self, axes: Iterable[int]) -> list[int]:
        return [dim for dim, one in enumerate(self.placements) if _get_axis(one) in [*axes]]

    def splits(self, axes: Iterable[int]) -> bool:
        """Whether any of these axes of x is divided among several ranks."""
        return any(self.mesh.size(dim) > 1 for dim in self._find_mesh_dims(axes))

    def is_aligned(self, axis: int, multiple: int) -> bool:
        """Whether all shards of `axis` start at a multiple of `multiple`."""
        sizes = {self.shape[axis]}
        for dim in self._find_mesh_dims([axis]):
            if type(self.placements[dim]) is not Shard:
                return False
            count = self.mesh.size(dim)
            sizes = {_get_chunk(size, count, index)[1] for size in sizes for index in range(count)}
        return all(size % multiple == 0 for size in sizes)

    def replicate_axis(self, axis: int) -> "Sharding":
        placements = [Replicate() if _get_axis(one) == axis else one for one in self.placements]
        return self._replace(placements=placements)

    def get_shard(self, operand: Tensor | None, axes: Sequence[int | None] | None = None) -> Any:
        """The part of an operand that this rank's shard of x needs.

        `axes` has the axis of x for each axis of the operand, or None for one that x lacks. By
        default they are the last ones. A plain tensor counts as replicated.
        """
        if operand is None:
            return None
        rank = len(self.shape)
        axes = range(rank - operand.ndim, rank) if axes is None else axes
        matching = {
            axis: index
            for index, (axis, size) in enumerate(zip(axes, operand.shape, strict=False))
            if axis is not None and size == self.shape[axis]
        }
        placements = [
            _move_placement(one, matching[one.dim]) if _get_axis(one) in matching else Replicate()
            for one in self.placements
        ]
        if not isinstance(operand, DTensor):
            if not operand.requires_grad and all(one.is_replicate() for one in placements):
                return operand
            operand = DTensor.from_local(operand, self.mesh, [Replicate()] * self.mesh.ndim)

        # Slicing a replica, unlike redistributing it, needs no all-gather in backward.
        is_sliced = all(one.is_replicate() for one in operand.placements) and all(
            type(one) in (Shard, Replicate) for one in placements
        )
        if not is_sliced and list(operand.placements) != placements:
            operand = operand.redistribute(self.mesh, placements)
        local = operand.to_local(
            grad_placements=[
                Partial() if actual.is_replicate() and not work.is_replicate() else actual
                for actual, work in zip(operand.placements, self.placements, strict=True)
            ]
        )
        for dim, placement in enumerate(placements):
            if is_sliced and not placement.is_replicate():
                size, index = local.shape[placement.dim], self.mesh.get_local_rank(dim)
                local = local.narrow(placement.dim, *_get_chunk(size, self.mesh.size(dim), index))
        return local

    def get_shard_index(self, axes: Iterable[int]) -> int:
        """This rank's index in the result of `gather_statistics`."""
        index = 0
        for dim in self._find_mesh_dims(axes):
            index = index * self.mesh.size(dim) + self.mesh.get_local_rank(dim)
        return index

    def gather_statistics(
        self, local: Tensor, axes: Iterable[int], is_result_replicated: bool
    ) -> Tensor:
        """Stack the statistics of the ranks that share rows along `axes`, in rank order.

        Backward is a reduce-scatter. If all those ranks compute the same result from the stack,
        each has the whole gradient already, and backward communicates nothing.
        """
        dims, replicas = self._find_mesh_dims(axes), [Replicate()] * self.mesh.ndim

        def select_placements(placement: Any) -> list[Any]:
            return [placement if dim in dims else Replicate() for dim in range(self.mesh.ndim)]

        flat = local.reshape(1, local.numel())
        stack = DTensor.from_local(flat, self.mesh, select_placements(Shard(0)))
        gathered = stack.redistribute(self.mesh, replicas).to_local(
            grad_placements=replicas if is_result_replicated else select_placements(Partial())
        )
        return gathered.view(math.prod(map(self.mesh.size, dims)), *local.shape)

    def exchange_columns(
        self, local: Tensor, dependencies: Sequence[Sequence[int]]
    ) -> tuple[Tensor, range, list[int]]:
        """Fetch the columns of x, along its last axis, that this rank's result needs from others.

        `dependencies` has the columns of x that each column of the result needs. Returns `local`
        with the fetched columns appended, this rank's columns, and the index in x of each returned
        column. It is one all-to-all, or none if no rank needs another's column.
        """
        dim, *other_dims = self._find_mesh_dims([len(self.shape) - 1])
        if other_dims or type(self.placements[dim]) is not Shard:
            raise ValueError(
                f"x: has {self.placements}; expected at most one Shard of the last axis"
            )
        count, rank = self.mesh.size(dim), self.mesh.get_local_rank(dim)
        chunks = (_get_chunk(len(dependencies), count, index) for index in range(count))
        owned = [range(start, start + length) for start, length in chunks]
        missing = [
            sorted({index for column in columns for index in dependencies[column]} - set(columns))
            for columns in owned
        ]
        if any(missing):
            sent = [[index for index in indices if index in owned[rank]] for indices in missing]
            receive_counts = [sum(index in columns for index in missing[rank]) for columns in owned]
            offsets = [index - owned[rank].start for indices in sent for index in indices]
            rows = local.movedim(-1, 0)[
                torch.tensor(offsets, dtype=torch.long, device=local.device)
            ]
            received = _compat.all_to_all(
                rows.contiguous(), receive_counts, list(map(len, sent)), self.mesh.get_group(dim)
            )
            local = torch.cat([local, received.movedim(0, -1)], -1)
        return local, owned[rank], [*owned[rank], *missing[rank]]

    def make_result(self, local: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """A DTensor like x, or a contiguous one of `shape` whose sharded axes are those of x."""
        order = self.strides if shape is None else [0] * len(shape)
        shape = tuple(self.shape if shape is None else shape)
        strides = tuple(compute_strides(shape, order))
        return DTensor.from_local(local, self.mesh, self.placements, shape=shape, stride=strides)

    def make_statistic(self, local: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
        """The DTensor of a reduction over `axes`, replicated on the ranks that share a row."""
        kept = [axis for axis in range(len(self.shape)) if keepdims or axis not in axes]
        placements = [
            Replicate()
            if _get_axis(one) in (None, *axes)
            else _move_placement(one, kept.index(one.dim))
            for one in self.placements
        ]
        shape = [1 if axis in axes else self.shape[axis] for axis in kept]
        return self._replace(placements=placements).make_result(local.contiguous(), shape)


def _get_chunk(size: int, count: int, index: int) -> tuple[int, int]:
    """The start and length of a shard, as torch.chunk divides an axis."""
    chunk_size = -(-size // count)
    start = min(index * chunk_size, size)
    return start, min(chunk_size, size - start)


def run_sharded(rule: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call a sharding rule with the arguments of its function, of which some are DTensors."""
    dtensors = {name: value for name, value in arguments.items() if isinstance(value, DTensor)}
    first_name, first = next(iter(dtensors.items()))
    mesh = first.device_mesh
    for name, dtensor in dtensors.items():
        if dtensor.device_mesh != mesh:
            raise ValueError(f"{name}: is on {dtensor.device_mesh}, but {first_name} is on {mesh}")

    # Where x is replicated or partial, a sharded residual decides. Else a partial x is all-reduced.
    leader = "x" if "x" in arguments else "positions"
    placements = [Replicate()] * mesh.ndim
    for name in "residual", leader:
        for dim, placement in enumerate(dtensors[name].placements if name in dtensors else ()):
            if _get_axis(placement) is not None:
                placements[dim] = placement
    x = arguments[leader]
    sharding = Sharding(mesh, placements, x.shape, x.stride())
    if isinstance(arguments.get("scale"), Tensor):
        arguments = arguments | {"scale": sharding.get_shard(arguments["scale"])}
    return rule(sharding, **arguments)
