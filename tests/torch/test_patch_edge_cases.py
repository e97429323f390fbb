"""Modules whose behaviour depends on more than one trial shows: state, types, layouts, source."""

import copy
import importlib.util
import pickle
import random
import warnings

import pytest
import torch
from counting import count_calls
from test_patch_matching import apply_rope, apply_rope_to_suffix, center, make_norm, normalize
from torch import nn
from torch.jit._script import script  # PyTorch 2.16 has no torch.jit.script
from torch.nn import functional

from lanewise.torch import patch
from lanewise.torch._rope_matching import match_rope

SCALE = 1.0


def assert_patch_preserves_result(module, x, tolerance=1e-5):
    expected = module(x)
    patch(module)
    torch.testing.assert_close(module(x), expected, rtol=tolerance, atol=tolerance)


# ---- State that changes after patch --------------------------------------------------------------


@pytest.mark.parametrize("is_set_on_class", [True, False])
@pytest.mark.parametrize("has_class_default", [True, False])
def test_class_attribute_or_missing_attribute_set_after_patch(has_class_default, is_set_on_class):
    norm = make_norm(lambda m, x: normalize(x, m.eps) * m.gamma * getattr(m, "gain", 1.0))
    cls, x = type(norm), torch.randn(3, 8)
    if has_class_default:
        cls.gain = 1.0
    expected = 2 * norm(x)
    patch(norm)
    assert count_calls(norm, x) == {"rms_norm": 1}
    (cls if is_set_on_class else norm).gain = 2.0
    torch.testing.assert_close(norm(x), expected)


def test_global_constant_rebound_after_patch(monkeypatch):
    def apply_scaled_rope(x, cos, sin):
        return apply_rope(x, cos, sin) * SCALE

    norm = make_norm(lambda m, x: normalize(x, m.eps) * m.gamma * SCALE)
    x, tables = torch.randn(1, 2, 3, 8), torch.randn(2, 1, 3, 8)
    expected = 2 * norm(x), 2 * apply_rope(x, *tables)
    assert patch(norm).changed
    call = match_rope(apply_scaled_rope).call
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    torch.testing.assert_close((norm(x), call(apply_scaled_rope, x, *tables)), expected)


@pytest.mark.parametrize(
    ("forward", "eps"),
    [
        (lambda m, x: functional.rms_norm(x, (8,), m.gamma, m.eps), None),
        (lambda m, x: normalize(x, max(m.eps, 1e-6)) * m.gamma, 1e-12),
    ],
    ids=["None", "lower bound"],
)
def test_eps_that_the_module_substitutes(forward, eps):
    first, x = make_norm(forward), 1e-4 * torch.randn(3, 8)
    second = copy.deepcopy(first)
    second.eps = eps
    expected = second(x)
    assert patch(first).changed
    assert_patch_preserves_result(second, x)
    first.eps = eps
    torch.testing.assert_close(first(x), expected)


@pytest.mark.parametrize("cls", [nn.LayerNorm, nn.RMSNorm])
def test_normalized_shape_as_a_list(cls):
    norm = cls(8)
    norm.normalized_shape = [8]
    assert_patch_preserves_result(norm, torch.randn(3, 8))


# ---- Near misses ---------------------------------------------------------------------------------


def test_eps_that_depends_on_the_type():
    def forward(m, x):
        return normalize(x, 1e-5 if x.dtype == torch.float32 else 1e-3) * m.gamma

    norm, x = make_norm(forward), 1e-2 * torch.randn(3, 8)
    del norm.eps
    assert_patch_preserves_result(norm.bfloat16(), x.bfloat16(), 5e-2)
    assert count_calls(norm.float(), x) == {"rms_norm": 1}


def test_tiny_literal_eps_is_not_zero():
    norm = make_norm(lambda m, x: normalize(x, 1e-20) * m.gamma)
    del norm.eps
    assert_patch_preserves_result(norm, torch.zeros(3, 8))


@pytest.mark.parametrize("group_size", [72, 96, 120])
def test_grouped_norm_without_a_weight(group_size):
    norm = make_norm(lambda m, x: normalize(x.unflatten(-1, (-1, group_size)), m.eps).flatten(-2))
    del norm.gamma
    assert_patch_preserves_result(norm, torch.randn(*[2] * (group_size // 24 - 1), 2 * group_size))


def test_norm_that_casts_under_autocast():
    def forward(m, x):
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else x.dtype
        return functional.layer_norm(x.to(dtype), (8,), m.gamma.to(dtype), eps=m.eps)

    with torch.autocast("cpu"):
        assert_patch_preserves_result(make_norm(forward), torch.randn(3, 8))


def test_norm_that_draws_python_random_numbers():
    norm = make_norm(lambda m, x: normalize(x, m.eps) * m.gamma * (random.random() > 1e-9))
    state = random.getstate()
    assert "random" in patch(norm).left[""]
    assert random.getstate() == state


def test_trials_emit_no_warnings(recwarn):
    def forward(m, x):
        if x.dtype != m.gamma.dtype:
            warnings.warn("mixed types", stacklevel=1)
        return normalize(x, m.eps) * m.gamma

    assert patch(make_norm(forward)).changed
    assert not recwarn


def test_channels_first_norm_with_a_contiguous_result():
    def forward(m, x):
        return (normalize(center(x, 1), m.eps, 1) * m.gamma[:, None, None]).contiguous()

    norm, x = make_norm(forward), torch.randn(2, 3, 5, 8).movedim(-1, 1)
    expected = norm(x)
    assert patch(norm).changed
    torch.testing.assert_close(norm(x), expected, check_stride=True)


def test_rope_that_repeats_tables_of_half_the_width():
    def apply_any_rope(x, cos, sin):
        if 2 * cos.shape[-1] == x.shape[-1]:
            cos, sin = torch.cat([cos, cos], -1), torch.cat([sin, sin], -1)
        return apply_rope_to_suffix(x, cos, sin)

    inputs = torch.randn(1, 2, 3, 16), *torch.randn(2, 1, 3, 8)
    actual = match_rope(apply_any_rope).call(apply_any_rope, *inputs)
    torch.testing.assert_close(actual, apply_any_rope(*inputs))


# ---- Recompiled methods --------------------------------------------------------------------------


class PrivateAttention(nn.Identity):
    __scale = 2.0

    def forward(self, x, cos, sin):
        scale = sum(self.__scale for _ in range(2))
        return super().forward(apply_rope(x, cos, sin)) * scale


def test_mangled_name_in_a_nested_scope():
    module, inputs = PrivateAttention(), (torch.randn(1, 2, 3, 8), *torch.randn(2, 1, 3, 8))
    expected = module(*inputs)
    patch(module)
    assert count_calls(module, *inputs) == {"rope": 1}
    torch.testing.assert_close(module(*inputs), expected)


def test_rope_in_a_super_call_is_reported():
    class DerivedAttention(PrivateAttention):
        def forward(self, *inputs):
            return super().forward(*inputs)

    assert "`super`" in patch(DerivedAttention()).left[""]


ATTENTION_SOURCE = """
import torch
from test_patch_matching import apply_rope

class Attention(torch.nn.Module):
    def forward(self, x, cos, sin):
        return torch.neg(x) + apply_rope(x, cos, sin) * sum(3 for _ in x)
"""


@pytest.mark.parametrize(
    ("old", "new"), [("", ""), ("+", "-"), ("3", "4"), ("cos, sin) *", "sin, cos) *")]
)
def test_source_edited_after_import(tmp_path, old, new):
    path = tmp_path / "attention.py"
    path.write_text(ATTENTION_SOURCE)
    spec = importlib.util.spec_from_file_location("attention", path)
    source_module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(source_module)
    path.write_text(ATTENTION_SOURCE.replace(old, new))
    report = patch(source_module.Attention())
    assert report.changed if old == new else "differs from the loaded code" in report.left[""]


# ---- Pickles and TorchScript ---------------------------------------------------------------------


class HookedNorm(nn.LayerNorm):
    def double_result(self, module, args, result):
        return 2 * result


def test_pickle_of_a_module_that_stores_its_bound_method():
    norm, x = HookedNorm(8), torch.randn(3, 8)
    norm.register_forward_hook(norm.double_result)
    patch(norm)
    loaded = pickle.loads(pickle.dumps(norm))
    assert count_calls(loaded, x) == {"layer_norm": 1}
    assert loaded(x).equal(norm(x))


@pytest.mark.filterwarnings("ignore")
def test_model_with_a_scripted_submodule():
    model = nn.Sequential(script(nn.Linear(8, 8)), nn.LayerNorm(8))
    assert patch(model).changed == {"1": "norm"}


class ScriptableNorm(nn.Module):
    def forward(self, x):
        return functional.layer_norm(x, [x.size(-1)])


@pytest.mark.filterwarnings("ignore")
def test_script_a_patched_model():
    model, x = nn.Sequential(nn.LayerNorm(8), ScriptableNorm()), torch.randn(3, 8)
    expected = model(x)
    assert len(patch(model).changed) == 2
    assert script(model)(x).equal(expected)
    assert [type(module) for module in model] == [nn.LayerNorm, ScriptableNorm]
