"""`patch` and `undo` with FSDP2 and tensor parallelism, on two gloo processes over loopback."""

import copy
import datetime
import os

import torch
from counting import count_calls
from test_patch import build
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, Shard, parallel

from lanewise.torch import patch

WORLD_SIZE = 2


def compute_gradients(model, batch):
    model.zero_grad()
    model(**batch).loss.backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    return [g.full_tensor() if isinstance(g, DTensor) else g for g in gradients]


def apply_fsdp(model, mesh):
    for layer in model.model.layers:
        for module in layer.self_attn, layer.input_layernorm, layer:
            fully_shard(module, mesh=mesh)
    fully_shard(model, mesh=mesh)


def apply_tensor_parallelism(model, mesh):
    plan = {f"self_attn.{name}_proj": parallel.ColwiseParallel() for name in "qkv"}
    for layer in model.model.layers:
        parallel.parallelize_module(
            layer, mesh, plan | {"self_attn.o_proj": parallel.RowwiseParallel()}
        )


def check_llama(mesh, parallelize, is_patched_first):
    model, batch = build("llama")
    expected = compute_gradients(copy.deepcopy(model), batch)
    report = patch(model) if is_patched_first else None
    parallelize(model, mesh)
    report = report or patch(model)
    assert not report.left
    torch.testing.assert_close(compute_gradients(model, batch), expected, rtol=1e-4, atol=2e-5)
    counts = count_calls(compute_gradients, model, batch)
    assert counts == {"rms_norm": 5, "rope": 4, "rms_norm_backward": 5, "rope_backward": 4}
    report.undo()
    assert not count_calls(compute_gradients, model, batch)
    torch.testing.assert_close(compute_gradients(model, batch), expected, rtol=1e-4, atol=2e-5)
    assert isinstance(model.model.layers[0].self_attn, FSDPModule) == (parallelize is apply_fsdp)


def check_sequence_parallelism(mesh, is_patched_first):
    for norm in nn.LayerNorm(32), build("llama")[0].model.norm:
        x = torch.randn(2, 6, 32)
        expected = norm(x)
        if is_patched_first:
            assert patch(norm).changed
        parallel.parallelize_module(norm, mesh, parallel.SequenceParallel())
        if not is_patched_first:
            assert patch(norm).left == {"": "its weight is a DTensor"}
        y = norm(x.chunk(WORLD_SIZE, 1)[mesh.get_rank()])
        assert y.placements == (Shard(1),)
        torch.testing.assert_close(y.full_tensor(), expected)
        y.to_local().sum().backward()


def run_rank(rank, store_path):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    timeout = datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", f"file://{store_path}", timeout, WORLD_SIZE, rank)
    mesh = init_device_mesh("cpu", (WORLD_SIZE,))
    for is_patched_first in True, False:
        check_llama(mesh, apply_fsdp, is_patched_first)
        check_llama(mesh, apply_tensor_parallelism, is_patched_first)
        check_sequence_parallelism(mesh, is_patched_first)
    distributed.barrier()
    distributed.destroy_process_group()


def test_fsdp_and_tensor_parallelism(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), WORLD_SIZE)
