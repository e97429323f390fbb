"""The modules stand in for torch.nn's."""

import inspect

import pytest
import torch
from cases import gradients
from torch import nn

import lanewise.torch

MODULES = [
    ("LayerNorm", (5,), {}),
    ("LayerNorm", ([4, 5],), {"eps": 0.1, "bias": False}),
    ("LayerNorm", (5,), {"elementwise_affine": False}),
    ("RMSNorm", (5,), {}),
    ("RMSNorm", ((4, 5),), {"eps": 0.1, "elementwise_affine": False}),
    ("GroupNorm", (2, 6), {}),
    ("GroupNorm", (3, 6), {"eps": 0.1, "affine": False}),
]

LAYOUTS = {
    "dense": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "channels-last-slice": lambda x: torch.cat([x, x], 2).contiguous(
        memory_format=torch.channels_last
    )[:, :, 1:5],
    "transposed": lambda x: x.mT.contiguous().mT,
}


@pytest.fixture(params=MODULES, ids=str)
def pair(request):
    name, args, kwargs = request.param
    ours, theirs = (getattr(package, name)(*args, **kwargs) for package in (lanewise.torch, nn))
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def test_constructors_and_state_dicts(pair):
    ours, theirs = pair
    assert inspect.signature(type(ours)) == inspect.signature(type(theirs))
    assert inspect.signature(ours.forward).parameters.keys() == (
        inspect.signature(theirs.forward).parameters.keys()
    )
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_gradients_and_layouts(pair, layout):
    x = LAYOUTS[layout](torch.randn(2, 6, 4, 5).double()).requires_grad_()
    found = []
    for module in pair:
        y = module.double()(x)
        found.append((y, y.stride(), gradients([y], {"x": x, **dict(module.named_parameters())})))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_default_eps(dtype):
    x = torch.full([4], 2.0 ** (-26 if dtype == torch.float64 else -12), dtype=dtype)
    torch.testing.assert_close(
        lanewise.torch.RMSNorm(4, dtype=dtype)(x), nn.RMSNorm(4, dtype=dtype)(x)
    )


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_result_types_under_autocast(pair, dtype):
    x = torch.randn(2, 6, 4, 5, dtype=dtype)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(*(module(x) for module in pair), rtol=2e-2, atol=2e-2)


def test_result_types_under_autocast_on_fake_cuda_tensors():
    torch.set_autocast_enabled("cuda", True)
    try:
        with torch._subclasses.FakeTensorMode(), torch.no_grad():
            x = torch.empty(2, 4, dtype=torch.float16, device="cuda")
            for name, args in ("LayerNorm", [4]), ("GroupNorm", [2, 4]), ("RMSNorm", [4]):
                ours, theirs = (
                    getattr(p, name)(*args, device="cuda") for p in (lanewise.torch, nn)
                )
                assert ours(x).dtype == theirs(x).dtype
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("kind", [lanewise.torch.LayerNorm, lanewise.torch.RMSNorm])
def test_a_wrong_shape_is_refused_without_a_weight_too(kind):
    with pytest.raises(RuntimeError, match=r"^x: has shape \[2, 3\]"):
        kind(4, elementwise_affine=False)(torch.ones(2, 3))


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled(pair):
    x = torch.randn(2, 6, 4, 5).contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(pair[0], backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(x), pair[1](x))


def test_symbolic_trace(pair):
    x = torch.randn(2, 6, 4, 5)
    traced = torch.fx.symbolic_trace(nn.Sequential(pair[0]))
    torch.testing.assert_close(traced(x), pair[1](x))
