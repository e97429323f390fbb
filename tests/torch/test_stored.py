"""Files written by release 0.2.0 load with their values. tests/stored/write.py wrote them."""

import pickle
from pathlib import Path

import definitions as reference
import pytest
import torch
from cases import PARTIAL
from counting import count_calls

import lanewise.torch  # noqa: F401

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/0.2.0"


def test_welford():
    welford = pickle.loads((STORED_DIRECTORY / "welford_torch.pickle").read_bytes())
    values = torch.arange(24.0, dtype=torch.float64).view(2, 3, 4) ** 2 / 8
    assert welford.count == 8
    torch.testing.assert_close(
        (welford.variance(1), welford.mean), torch.var_mean(values, (0, 2), keepdim=True)
    )


def test_patched_model():
    model = torch.load(STORED_DIRECTORY / "patched_model.pt", weights_only=False)
    x = torch.randn(2, 3, 4)
    parameters = [torch.arange(size) / 4 + index for index, size in enumerate([4, 4, 3, 3, 4, 4])]
    expected = reference.layer_norm(x.double(), *parameters[:2])
    expected = reference.group_norm(expected, 1, parameters[2].double(), parameters[3].double())
    expected = reference.rms_norm(expected, parameters[4], eps=2**-23)
    expected = reference.rms_norm(expected, parameters[5])
    torch.testing.assert_close(model(x), expected.float(), rtol=1e-5, atol=1e-5)
    assert count_calls(model, x) == {"layer_norm": 1, "group_norm": 1, "rms_norm": 2}


@pytest.mark.skipif(torch.__version__ < "2.16", reason="the program was exported by PyTorch 2.16")
def test_exported_program():
    inputs = [torch.randn(shape) for shape in [(2, 3, 8), (8,), (3, 8), (3, 8), (8, 8)]]
    positions = torch.tensor([[2, 0, 1]])
    results = torch.export.load(STORED_DIRECTORY / "program.pt2").module()(*inputs, positions)

    x, weight, cos, sin, matrix = (tensor.double() for tensor in inputs)
    expected = (
        reference.softmax(x, scale=0.5, softcap=4.0, mask=weight, causal=True, sink=x[..., :1]),
        reference.log_softmax(x, (0, 2)),
        reference.logsumexp(x, 1, keepdims=True),
        *reference.mean_var(x, -1, correction=1),
        reference.layer_norm(x, weight, weight, eps=0.25),
        reference.rms_norm(x, weight, weight_offset=1.0),
        *reference.add_layer_norm(x, x, axis=1),
        *reference.add_rms_norm(x, x, weight=weight),
        reference.group_norm(x, 3),
        reference.rope(x, cos, sin, "interleaved", positions=positions),
        reference.rope(x, cos[None, :, :2], sin[None, :, :2], PARTIAL, per_pair=True),
        reference.rope(x, cos, sin, torch.arange(64).view(8, 8).double() / 64),
        reference.rms_norm_rope(x, weight, cos, sin, rotation=matrix),
        *reference.rope_tables(positions, 8, base=100.0),
    )
    torch.testing.assert_close(results, expected, rtol=1e-5, atol=1e-5, check_dtype=False)
    assert results[6].dtype == torch.float64
