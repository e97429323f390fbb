"""Trials accept every spelling of a formula, and reject planted near misses with a reason."""

import copy

import pytest
import torch
from counting import count_calls
from torch import nn
from torch.nn import functional

import lanewise as lw
from lanewise.torch import patch, register
from lanewise.torch._rope_matching import match_rope
from lanewise.torch._trials import MismatchError

# ---- Norms ---------------------------------------------------------------------------------------


def normalize(x, eps, axis=-1):
    return x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + eps)


def center(x, axis=-1):
    return x - x.mean(axis, keepdim=True)


def make_norm(forward, name="CustomNorm", eps=1e-6):
    norm = type(name, (nn.Module,), {"forward": forward})()
    norm.gamma, norm.eps, norm.scale = nn.Parameter(torch.randn(8)), eps, 1.0
    return norm


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return normalize(x, 1e-6)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def record_input(self, x):
    self.last_input = x
    return normalize(x, self.eps) * self.gamma


NORM_MATCHES = {
    "plain": lambda m, x: normalize(x, m.eps) * m.gamma,
    "offset": lambda m, x: (normalize(x.float(), m.eps) * (1 + m.gamma)).type_as(x),
    "literal eps": lambda m, x: x / (x.square().mean(-1, True) + 1e-6).sqrt() * m.gamma,
    "centered": lambda m, x: normalize(center(x), m.eps) * m.gamma,
    "channels": lambda m, x: normalize(center(x, 1), m.eps, 1) * m.gamma[:, None, None],
    "f32 result": lambda m, x: normalize(x.float(), m.eps) * m.gamma.float(),
}

NORM_NEAR_MISSES = {
    "eps outside": (lambda m, x: x / (x.pow(2).mean(-1, True).sqrt() + m.eps) * m.gamma, "differ"),
    "eps on the sum": (lambda m, x: normalize(x, m.eps / 8) * m.gamma, "differ"),
    "no eps": (lambda m, x: normalize(x, 0) * m.gamma, "differ"),
    "unbiased": (
        lambda m, x: center(x) / (x.var(-1, keepdim=True) + m.eps).sqrt() * m.gamma,
        "differ",
    ),
    "weight first": (lambda m, x: normalize(x * m.gamma, m.eps), "differ"),
    "small offset": (lambda m, x: normalize(x, m.eps) * (m.gamma + 1e-3), "differ"),
    "other axis": (lambda m, x: normalize(x, m.eps, -2) * m.gamma, "differ"),
    "axis by rank": (lambda m, x: normalize(x, m.eps, -1 - (x.ndim == 4)) * m.gamma, "differ"),
    "gate": (lambda m, x: normalize(x, m.eps) * m.gamma * functional.silu(x), "`silu`"),
    "distant clamp": (lambda m, x: normalize(x.clamp(-1e30, 1e30), m.eps) * m.gamma, "`clamp`"),
    "second argument": (lambda m, x, gate=None: normalize(x, m.eps) * m.gamma, "`gate`"),
    "dropout": (lambda m, x: functional.dropout(normalize(x, m.eps) * m.gamma, 1e-9), "`dropout`"),
    "eval scale": (lambda m, x: normalize(x, m.eps) * m.gamma * (2 - m.training), "`training`"),
    "inference scale": (
        lambda m, x: normalize(x, m.eps) * m.gamma * (2 - torch.is_grad_enabled()),
        "grad mode",
    ),
    "frozen weight": (lambda m, x: normalize(x, m.eps) * m.gamma.detach(), "`detach`"),
    "custom gradient": (lambda m, x: StraightThrough.apply(x) * m.gamma, "gradients differ"),
    "in place": (lambda m, x: x.mul_(m.gamma), "in place"),
    "tuple": (lambda m, x: (normalize(x, m.eps) * m.gamma,), "tuple"),
    "side effect": (record_input, "assigns `last_input`"),
}


@pytest.mark.parametrize("name", NORM_MATCHES)
def test_norm_match(name):
    norm = make_norm(NORM_MATCHES[name])
    original = copy.deepcopy(norm)
    assert patch(norm).changed == {"": "norm"}
    for dtype, tolerance in (torch.float32, 1e-5), (torch.bfloat16, 5e-2):
        x = 1e-3 * torch.randn(2, 8, 3, 8, dtype=dtype)
        assert count_calls(norm.to(dtype), x).total() == 1
        torch.testing.assert_close(norm(x), original.to(dtype)(x), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", NORM_NEAR_MISSES)
def test_norm_near_miss(name):
    forward, reason = NORM_NEAR_MISSES[name]
    norm, random_state = make_norm(forward), torch.get_rng_state()
    report = patch(norm)
    assert not report.changed
    assert reason in report.left[""]
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize("eps", [1e-12, 1e-8, 1e-2])
def test_eps_outside_the_square_root_is_rejected_at_any_magnitude(eps):
    assert patch(make_norm(NORM_NEAR_MISSES["eps outside"][0], eps=eps)).left


def test_attributes_changed_after_patch_take_effect():
    norm = make_norm(lambda m, x: normalize(x, m.eps) * m.gamma * m.scale)
    x = torch.randn(3, 8)
    patch(norm)
    norm.eps = 0.5
    assert count_calls(norm, x) == {"rms_norm": 1}
    torch.testing.assert_close(norm(x), normalize(x, 0.5) * norm.gamma)
    norm.scale = 2.0
    torch.testing.assert_close(norm(x), 2 * normalize(x, 0.5) * norm.gamma)


def test_instances_of_one_class_are_matched_separately():
    first = make_norm(lambda m, x: normalize(x, m.eps) * m.gamma * m.scale)
    second = copy.deepcopy(first)
    second.scale = 2.0
    with torch.inference_mode():
        report = patch(nn.Sequential(first, second))
    assert (list(report.changed), list(report.left)) == (["0"], ["1"])


def test_register_a_class_for_trials():
    module = make_norm(NORM_MATCHES["plain"], "Rescale")
    assert not patch(module).changed
    register(type(module))
    assert patch(module).changed == {"": "norm"}
    assert count_calls(module, torch.ones(8)) == {"rms_norm": 1}


def test_register_a_forward():
    norm = make_norm(lambda m, x, gate: normalize(x, m.eps) * m.gamma * gate)
    x, gate = torch.randn(2, 3, 8)
    expected = norm(x, gate)
    register(type(norm), lambda m, x, gate: lw.rms_norm(x, m.gamma, eps=m.eps) * gate)
    assert patch(norm).changed
    assert count_calls(norm, x, gate=gate) == {"rms_norm": 1}
    torch.testing.assert_close(norm(x, gate), expected)
    assert not count_calls(norm, x.cfloat(), gate)
    with pytest.raises(TypeError, match=r"^cls: "):
        register(norm)


# ---- RoPE ----------------------------------------------------------------------------------------


def rotate_half(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def rotate_pairs(x):
    return torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)


def apply_rope(x, cos, sin):
    return x * cos[:, None] + rotate_half(x) * sin[:, None]


def apply_rope_to_suffix(x, cos, sin):
    start = x.shape[-1] - cos.shape[-1]
    return torch.cat([x[..., :start], apply_rope(x[..., start:], cos, sin)], -1)


def apply_rope_per_pair(x, sin, cos):
    cos, sin = (table.repeat_interleave(2, -1)[:, None] for table in (cos, sin))
    return (x * cos + rotate_pairs(x) * sin).to(x.dtype)


ROPE_NEAR_MISSES = {
    "inverse": (lambda x, cos, sin: apply_rope(x, cos, -sin), "differ"),
    "scaled": (lambda x, cos, sin: 1.001 * apply_rope(x, cos, sin), "differ"),
    "no sign": (lambda x, cos, sin: x * cos[:, None] + x.roll(8, -1) * sin[:, None], "differ"),
    "q only": (lambda q, k, cos, sin: (apply_rope(q, cos, sin), k), "differ"),
    "swapped": (
        lambda q, k, cos, sin: (apply_rope(k, cos, sin), apply_rope(q, cos, sin)),
        "differ",
    ),
    "by size": (lambda x, cos, sin: apply_rope(x, cos, sin) * (1 + (x.size(-1) > 64)), "shapes"),
    "clamp": (lambda x, cos, sin: apply_rope(x, cos, sin).clamp(max=1e30), "`clamp`"),
    "argument": (lambda x, cos, sin, scale: apply_rope(x, cos, sin) * scale, "`scale`"),
    "constant tables": (lambda x, cos, sin: apply_rope(x, cos.detach(), sin), "`detach`"),
}


@pytest.mark.parametrize(
    ("function", "width"), [(apply_rope, 32), (apply_rope_to_suffix, 8), (apply_rope_per_pair, 16)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rope_match(function, width, dtype):
    inputs = torch.randn(2, 7, 4, 32, dtype=dtype).transpose(1, 2), *torch.randn(2, 1, 7, width)
    call = match_rope(function).call
    assert count_calls(call, function, *inputs) == {"rope": 1}
    torch.testing.assert_close(call(function, *inputs), function(*inputs), check_stride=True)


@pytest.mark.parametrize("name", ROPE_NEAR_MISSES)
def test_rope_near_miss(name):
    function, reason = ROPE_NEAR_MISSES[name]
    with pytest.raises(MismatchError, match=reason):
        match_rope(function)


def test_rope_option_without_a_formula_runs_the_original():
    def apply_scaled_rope(x, cos, sin, scale=1.0):
        return apply_rope(x, cos, sin) * scale

    inputs = torch.randn(1, 2, 3, 8), *torch.randn(2, 1, 3, 8)
    call = match_rope(apply_scaled_rope).call
    assert count_calls(call, apply_scaled_rope, *inputs) == {"rope": 1}
    assert call(apply_scaled_rope, *inputs, scale=2.0).equal(2 * apply_rope(*inputs))


class PartialAttention(nn.Module):
    def forward(self, x, cos, sin):
        return self.apply_rotary(x, cos, sin)

    def apply_rotary(self, x, cos, sin):
        return apply_rope_to_suffix(x, cos, sin)


class InlineAttention(nn.Module):
    def forward(self, x, cos, sin):
        return x * cos + rotate_half(x) * sin


@pytest.mark.usefixtures("fresh_compiler")
def test_partial_rope_in_a_helper_method_compiles():
    module, inputs = PartialAttention(), (torch.randn(1, 2, 3, 16), *torch.randn(2, 1, 3, 8))
    expected = module(*inputs)
    assert patch(module).changed == {"": "RoPE"}
    compiled = torch.compile(module, backend="eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(*inputs), expected)
    assert count_calls(torch.export.export(module, inputs).module(), *inputs) == {"rope": 1}


def test_inline_rope_is_reported():
    assert "inline" in patch(InlineAttention()).left[""]


def test_method_without_source_is_reported():
    namespace = {"apply_rope": apply_rope}
    exec("def forward(self, x, cos, sin): return apply_rope(x, cos, sin)", namespace)
    module = type("Attention", (nn.Module,), {"forward": namespace["forward"]})()
    assert "source of its forward is not available" in patch(module).left[""]
