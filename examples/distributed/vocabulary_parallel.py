"""Trains an output layer whose vocabulary is sharded across processes, without gathering logits.

torchrun --standalone --nproc-per-node 2 examples/distributed/vocabulary_parallel.py
"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import lanewise as lw

TOKEN_COUNT, HIDDEN_SIZE, VOCABULARY_SIZE = 32, 64, 5003  # shards need not be even


def main() -> None:
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(0)
    hidden = distribute_tensor(torch.randn(TOKEN_COUNT, HIDDEN_SIZE), mesh, [Replicate()])
    labels = torch.randint(VOCABULARY_SIZE, (TOKEN_COUNT, 1))
    is_label = distribute_tensor(labels == torch.arange(VOCABULARY_SIZE), mesh, [Shard(1)])
    weight = distribute_tensor(torch.zeros(HIDDEN_SIZE, VOCABULARY_SIZE), mesh, [Shard(1)])
    optimizer = torch.optim.SGD([weight.requires_grad_()], lr=1.0)

    for step in range(5):
        logits = lw.rms_norm(hidden) @ weight  # sharded on the vocabulary
        log_probabilities = lw.log_softmax(logits)  # all-gathers 8 bytes for each token
        loss = -(log_probabilities * is_label).sum().full_tensor() / TOKEN_COUNT
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
