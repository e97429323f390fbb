"""Writes the objects that users store into a directory named after the installed release.

Every later release must load them, so a directory is never rewritten. 0.2.0 was written by commit
091af79, with NumPy 2.4 and PyTorch 2.16. In the environment of `make test-torch`:

    cd tests/stored && python write.py

tests/python/test_stored.py and tests/torch/test_stored.py check the values.
"""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from torch import nn
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import lanewise as lw
import lanewise.torch

VALUES = np.arange(24).reshape(2, 3, 4) ** 2 / 8

ROTATION_PARTIAL = lw.Rotation(8, "interleaved", start=2, length=4, output="half")
ROTATION_DENSE = lw.Rotation.from_matrix(np.arange(64).reshape(8, 8) / 64)


def make_array_objects():
    device_array = lw.to_device(VALUES.astype(np.float32), "cpu")
    return {
        "welford_empty": lw.Welford((0, 2)),
        "welford": lw.Welford((0, 2)).update(VALUES[..., :1]).update(VALUES[..., 1:]),
        "welford_large_mean": lw.Welford().update(2.0**52 + np.array([0, 1, 1])),
        "welford_scaled": lw.Welford().update(np.array([-1e300, 3e300])),
        "welford_device": lw.Welford((0, 2)).update(device_array),
        "rotation_half": lw.Rotation(8),
        "rotation_blocks": lw.Rotation(8, blocks=(2, 6)),
        "rotation_partial": ROTATION_PARTIAL,
        "rotation_permutation": lw.Rotation.from_matrix(lw.Rotation(8, "interleaved").matrix),
        "rotation_dense": ROTATION_DENSE,
        "device_array": device_array,
        "device_array_view": device_array.as_strided([3, 2], [16, 8], 4),
        "device_array_bf16": lw.to_device(np.array([1.5, -2], ml_dtypes.bfloat16), "cpu"),
    }


def make_patched_model():
    model = nn.Sequential(nn.LayerNorm(4), nn.GroupNorm(1, 3), nn.RMSNorm(4), LlamaRMSNorm(4))
    for index, parameter in enumerate(model.parameters()):
        parameter.data = torch.arange(len(parameter)) / 4 + index
    assert len(lanewise.torch.patch(model).changed) == 4
    return model


class EveryOperator(nn.Module):
    def forward(self, x, weight, cos, sin, matrix, positions):
        return (
            lw.softmax(x, scale=0.5, softcap=4.0, mask=weight, causal=True, sink=x[..., :1]),
            lw.log_softmax(x, (0, 2), masked_rows="zero"),
            lw.logsumexp(x, 1, keepdims=True),
            *lw.mean_var(x, -1, correction=1),
            lw.layer_norm(x, weight, weight, eps=0.25),
            lw.rms_norm(x, weight, weight_offset=1.0, dtype=torch.float64),
            *lw.add_layer_norm(x, x, axis=1),
            *lw.add_rms_norm(x, x, weight),
            lw.group_norm(x, 3),
            lw.rope(x, cos, sin, "interleaved", positions=positions),
            lw.rope(x, cos[None, :, :2], sin[None, :, :2], ROTATION_PARTIAL, per_pair=True),
            lw.rope(x, cos[None], sin[None], ROTATION_DENSE),
            lw.rms_norm_rope(x, weight, cos[None], sin[None], matrix),
            *lw.rope_tables(positions, 8, base=100.0),
        )


def export_program():
    shapes = (2, 3, 8), (8,), (3, 8), (3, 8), (8, 8)
    inputs = *map(torch.zeros, shapes), torch.tensor([[2, 0, 1]])
    program = torch.export.export(EveryOperator(), inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which has absolute paths
    return program


def write_files(output_directory):
    output_directory.mkdir()
    for name, value in make_array_objects().items():
        (output_directory / f"{name}.pickle").write_bytes(pickle.dumps(value))
    welford = lw.Welford((0, 2)).update(torch.tensor(VALUES))
    (output_directory / "welford_torch.pickle").write_bytes(pickle.dumps(welford))
    torch.save(make_patched_model(), output_directory / "patched_model.pt")
    torch.export.save(export_program(), output_directory / "program.pt2")


if __name__ == "__main__":
    write_files(Path(lw.__version__))
