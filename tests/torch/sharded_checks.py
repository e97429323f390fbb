"""Checks of DTensor operands, on gloo processes over loopback. test_dtensor.py runs this file."""

import contextlib
import datetime
import itertools
import math
import os
import sys
import tempfile

import pytest
import torch
import torch._dynamo  # which each rank would import for a dispatch mode
import torch.distributed as dist
from cases import CASES, DENSE, Case, Floats, assert_same_bits, differentiable, gradients
from counting import count_calls
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode

import lanewise as lw
import lanewise.torch

ALL_CASES = [case.values[0] for case in CASES] + [
    Case(
        "softmax", {"x": Floats("bsn"), "mask": Floats("sn"), "causal": True, "masked_rows": "zero"}
    ),
    Case("group_norm", {"x": Floats("b4n"), "groups": 2, "weight": Floats("4")}),
]
ROPE_FUNCTIONS = "rope", "rms_norm_rope"


class Traffic(TorchDispatchMode):
    """`byte_counts` has the size of this rank's input to each collective."""

    def __init__(self):
        super().__init__()
        self.byte_counts = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        is_helper = any(word in str(function) for word in ("wait_tensor", "wrap_tensor"))
        if ("c10d" in function.namespace or "dtensor" in function.namespace) and not is_helper:
            self.byte_counts.append(args[0].nbytes)
        return function(*args, **kwargs or {})


def distribute(tensor, mesh, placements):
    """Every rank has the same tensor, so nothing is sent."""
    sharded = distribute_tensor(tensor.detach(), mesh, placements, src_data_rank=None)
    return sharded.requires_grad_(tensor.requires_grad)


def gather(tensors):
    return [t.full_tensor() if isinstance(t, DTensor) else t for t in tensors]


def get_reduced_axes(case, rank):
    if case.function == "group_norm":
        return range(1, rank)
    if "rope" in case.function:
        return []
    axis = case.arguments.get("axis", None if case.function in ("logsumexp", "mean_var") else -1)
    axes = range(rank) if axis is None else [axis] if isinstance(axis, int) else axis
    return [index % rank for index in axes]


def check_case(mesh, case, axes, sizes):
    """With x sharded on `axes`, one for each mesh dimension, and other operands replicated."""
    tensors = case.draw(**sizes, requires_grad=True)
    expected = case.run(tensors)
    seeds = [torch.randn_like(result) for result in expected]
    expected_gradients = torch.autograd.grad(expected, differentiable(tensors), seeds)

    x, placements = next(iter(tensors.values())), [Shard(axis) for axis in axes]
    sharded = {
        name: distribute(
            tensor,
            mesh,
            placements if tensor is x or name == "residual" else [Replicate()] * len(axes),
        )
        for name, tensor in tensors.items()
    }
    with Traffic() as forward:
        results = case.run(sharded)
    seeds = [distribute(s, mesh, y.placements) for s, y in zip(seeds, results, strict=True)]
    with Traffic() as backward:
        actual_gradients = torch.autograd.grad(results, differentiable(sharded), seeds)
    torch.testing.assert_close(gather(results), list(expected), equal_nan=True)
    torch.testing.assert_close(gather(actual_gradients), list(expected_gradients), equal_nan=True)

    if case.arguments.get("sections") and x.ndim - 1 in axes:
        return  # every table needs all coordinates of its position
    assert list(actual_gradients[0].placements) == placements
    if case.function in ROPE_FUNCTIONS and x.ndim - 1 in axes:
        # One exchange of paired columns, after the statistics of a norm.
        max_count = 1 + (case.function == "rms_norm_rope")
        assert len(backward.byte_counts) == len(forward.byte_counts) <= max_count
        return
    reduced = get_reduced_axes(case, x.ndim)
    collective_count = sum(axis in reduced for axis in axes)
    if case.function == "group_norm":  # shards of whole groups need none
        assert len(forward.byte_counts) <= collective_count
        row_count = len(x) * case.arguments["groups"]
    else:
        assert len(forward.byte_counts) == collective_count
        row_count = math.prod(size for axis, size in enumerate(x.shape) if axis not in reduced)
    assert len(backward.byte_counts) <= len(forward.byte_counts)
    if mesh.ndim == 1:
        row_bytes = 8 if "softmax" in case.function or case.function == "logsumexp" else 24
        assert forward.byte_counts in ([], [row_bytes * row_count])
        assert backward.byte_counts in ([], [row_bytes * row_count * mesh.size()])


def check_every_case(mesh):
    # Sizes of 5 and 7 divide unevenly. Size 1, and size 4 on three ranks, leave a shard empty.
    all_sizes = [{"b": 5, "s": 4, "n": 7}, {"b": 1, "s": 5, "n": 1}][: 2 if mesh.ndim == 1 else 1]
    for case, sizes in itertools.product(ALL_CASES, all_sizes):
        rank = next(iter(case.draw().values())).ndim
        choices = list(itertools.product(range(rank), repeat=mesh.ndim))
        if case.function in ROPE_FUNCTIONS:  # check_rope_limits has the others
            rotation = case.arguments.get("rotation")
            max_count = 0 if rotation is DENSE or isinstance(rotation, Floats) else 1
            choices = [axes for axes in choices if axes.count(rank - 1) <= max_count]
        for sharded_axes in choices if mesh.ndim == 1 else choices[-2:] + choices[2:3]:
            try:
                check_case(mesh, case, sharded_axes, sizes)
            except Exception as error:
                error.add_note(f"{case}, sharded on {sharded_axes}, with {sizes}")
                raise


def check_special_rows(mesh):
    inf, nan = math.inf, math.nan
    x = torch.tensor(
        [[-inf] * 4, [1, 2, -inf, -inf], [-inf, -inf, 3, 1], [0, 0, nan, 0], [0, inf, 0, 0]]
    ).requires_grad_()
    sharded = distribute(x, mesh, [Shard(1)])
    for function, options in [
        (lw.softmax, {}),
        (lw.softmax, {"masked_rows": "zero"}),
        (lw.softmax, {"sink": 0.5}),
        (lw.log_softmax, {"masked_rows": "zero"}),
        (lw.logsumexp, {}),
    ]:
        actual, expected = function(sharded, 1, **options), function(x, 1, **options)
        torch.testing.assert_close(actual.full_tensor(), expected, equal_nan=True)
        rows = slice(0 if options else 1, 3)
        (actual,) = gradients([actual.full_tensor()], {"x": sharded})
        (expected,) = gradients([expected], {"x": x})
        torch.testing.assert_close(actual.full_tensor()[rows], expected[rows])


def check_accuracy(mesh):
    """The bounds of f32 hold for rows far from 0, and 16-bit results are rounded once."""
    x = 1e6 + torch.randn(8, 1001)
    x[0], x[1, 0] = 1e6, 1e6 + 30
    exact, sharded = x.double() - 1e6, distribute(x, mesh, [Shard(1)])
    gaps = exact.amax(1, keepdim=True) - exact
    error = lw.softmax(sharded).full_tensor() / exact.softmax(1) - 1
    assert (error.abs() <= 2**-23 * (16 + gaps)).all()
    error = lw.log_softmax(sharded).full_tensor() / lw.log_softmax(exact) - 1
    assert (error.abs() <= 2**-23 * (16 + gaps.topk(2, largest=False).values[:, 1:])).all()
    y = lw.layer_norm(sharded).full_tensor()
    torch.testing.assert_close(y.double(), lw.layer_norm(exact), rtol=2e-6, atol=2e-6)
    assert not y[0].any()

    x = torch.randn(8, 1001).bfloat16()
    for function in lw.softmax, lw.layer_norm, lw.rms_norm:
        y = function(distribute(x, mesh, [Shard(1)])).full_tensor()
        torch.testing.assert_close(y, function(x), rtol=2**-7, atol=1e-6)


def check_statistics_have_the_same_bits_on_all_ranks(mesh):
    x = distribute(torch.randn(16, 1001), mesh, [Shard(1)])
    local = torch.stack([y.to_local() for y in (lw.logsumexp(x, 1), *lw.mean_var(x, 1))])
    replicas = [torch.empty_like(local) for _ in range(mesh.size())]
    dist.all_gather(replicas, local)
    assert_same_bits(replicas, [local] * mesh.size())


def check_operand_placements(mesh):
    """Weights that are plain or sharded, and x that is plain, replicated or partial."""
    tensors = {"x": torch.randn(4, 7), "residual": torch.randn(4, 7), "weight": torch.randn(7)}
    tensors = {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}
    expected = lw.add_layer_norm(**tensors)
    expected = [*expected, *gradients(expected, tensors)]
    for placements in [
        (Shard(1), Shard(1), Shard(0)),
        (Shard(1), None, None),
        (Shard(0), Replicate(), Shard(0)),
        (None, None, Shard(0)),
        (Replicate(), Shard(0), None),
    ]:
        sharded = {
            name: tensor if placement is None else distribute(tensor, mesh, [placement])
            for (name, tensor), placement in zip(tensors.items(), placements, strict=True)
        }
        results = gather(lw.add_layer_norm(**sharded))
        torch.testing.assert_close(results + gather(gradients(results, sharded)), expected)

    x = tensors["x"]
    y = lw.softmax(DTensor.from_local(x / mesh.size(), mesh, [Partial()]))
    torch.testing.assert_close(y.full_tensor(), lw.softmax(x))


def check_rope_limits(mesh):
    """With the last axis sharded, a rank sends only the columns that another pairs with."""
    x, table = distribute(torch.randn(5, 12), mesh, [Shard(1)]), torch.randn(5, 12)
    for rotation, byte_counts in ("interleaved", []), ("half", [x.to_local().nbytes]):
        with Traffic() as traffic:
            lw.rope(x, table, table, rotation)
        assert traffic.byte_counts == byte_counts
    with pytest.raises(ValueError, match=r"^rotation: is a matrix"):
        lw.rope(x, table, table, torch.eye(12))


def check_routes(mesh):
    x = torch.randn(4, 7, dtype=torch.float64, requires_grad=True)
    sharded, expected = distribute(x, mesh, [Shard(1)]), lw.softmax(x)
    assert count_calls(lw.rms_norm, distribute(x, mesh, [Shard(0)])) == {"rms_norm": 1}
    torch.testing.assert_close(torch.ops.lanewise.softmax(sharded).full_tensor(), expected)
    for mode in contextlib.nullcontext, torch.inference_mode:
        with mode():
            out = distribute(x.detach().clone(), mesh, [Shard(1)])
            assert lw.softmax(out, out=out) is out
            torch.testing.assert_close(out.full_tensor(), expected)

    def compute_penalty_gradient(x):
        (y,) = gather([lw.softmax(lw.layer_norm(x), scale=0.5)])
        (gradient,) = gather(torch.autograd.grad(y.square().sum(), x, create_graph=True))
        return gather(torch.autograd.grad(gradient.square().sum(), x))

    torch.testing.assert_close(compute_penalty_gradient(sharded), compute_penalty_gradient(x))

    scale = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    actual, expected = (gather([lw.softmax(t, scale=scale)]) for t in (sharded, x))
    torch.testing.assert_close(*(gradients(y, {"scale": scale}) for y in (actual, expected)))


def check_compile(mesh):
    def run(x):
        return lw.log_softmax(lw.rms_norm(x))

    tensors = {"x": torch.randn(4, 7, requires_grad=True)}
    sharded = {"x": distribute(tensors["x"], mesh, [Shard(1)])}
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True)
    actual, expected = gather([compiled(sharded["x"])]), [run(tensors["x"])]
    with torch.inference_mode():
        x = distribute(tensors["x"].detach().clone(), mesh, [Shard(1)])
        torch.testing.assert_close(gather([compiled(x)]), expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        gather(gradients(actual, sharded)), gather(gradients(expected, tensors))
    )


def run_rank(rank, mesh_shape, store_path):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group(
        "gloo",
        f"file://{store_path}",
        datetime.timedelta(seconds=600),
        math.prod(mesh_shape),
        rank,
    )
    mesh = init_device_mesh("cpu", mesh_shape)
    checks = [check_every_case]
    if mesh.ndim == 1:
        checks += [check_special_rows, check_accuracy, check_operand_placements, check_routes]
        checks += [check_rope_limits, check_statistics_have_the_same_bits_on_all_ranks]
    if mesh_shape == (2,):
        checks += [check_compile]
    for check in checks:
        check(mesh)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    shape = tuple(map(int, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as directory:
        # Forking saves each rank the import of PyTorch.
        torch.multiprocessing.start_processes(
            run_rank, (shape, f"{directory}/store"), math.prod(shape), start_method="fork"
        )
