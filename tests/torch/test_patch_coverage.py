"""How much of the installed transformers and diffusers `patch` covers."""

import copy
import importlib
import inspect
import re
from pathlib import Path

import diffusers
import pytest
import torch
import transformers
from counting import Calls
from torch import nn

from lanewise.torch import patch
from lanewise.torch._rope_matching import match_rope
from lanewise.torch._trials import MismatchError


def list_definitions(pattern):
    for path in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py")):
        for name in re.findall(pattern, path.read_text("utf-8"), re.MULTILINE):
            module = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
            yield f"{path.parent.name}.{name}", getattr(module, name)


def construct_norm(cls):
    config = transformers.PreTrainedConfig(hidden_size=32, rms_norm_eps=1e-6)
    values = {"config": config, "eps": 1e-6}
    parameters = inspect.signature(cls).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    return cls(*(values.get(parameter.name, 32) for parameter in required))


def test_rms_norm_classes():
    matched, left = [], {}
    for name, cls in list_definitions(r"^class (\w*RMSNorm\w*)\("):
        try:
            norm = construct_norm(cls)
        except (AttributeError, TypeError) as error:
            left[name] = f"not constructed: {error}"
            continue
        for parameter in norm.parameters():
            nn.init.normal_(parameter)
        original, report = copy.deepcopy(norm), patch(norm)
        if "" not in report.changed:
            left[name] = report.left[""]
            continue
        for dtype, tolerance in (torch.float32, 1e-5), (torch.bfloat16, 3e-2):
            x = torch.randn(2, 3, 32, dtype=dtype)
            with Calls() as calls:
                actual = norm(x)
            assert calls.counts.total() == 1, name
            torch.testing.assert_close(actual, original(x), rtol=tolerance, atol=tolerance)
        matched.append(name)
    print(f"{len(matched)} of {len(matched) + len(left)}", *left.items(), sep="\n")
    assert len(matched) >= 195, left


def test_rope_functions():
    matched, left = [], {}
    for name, function in list_definitions(r"^def (apply_rotary_pos_emb)\("):
        try:
            matched.append(match_rope(function))
        except MismatchError as error:
            left[name] = str(error)
    print(f"{len(matched)} of {len(matched) + len(left)}", *left.items(), sep="\n")
    assert len(matched) >= 180, left


def check_end_to_end(model, compute_output, expected_calls, idle_modules=()):
    """Compares outputs and gradients, and checks that exactly the reported modules use Lanewise."""
    with torch.no_grad():
        for parameter in model.eval().parameters():
            parameter += 0.1 * torch.randn_like(parameter)

    def run_step():
        output = compute_output()
        weights = torch.linspace(-1, 2, output.numel()).view(output.shape)
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad((output * weights).mean(), parameters, allow_unused=True)
        return output, torch.cat([g.flatten() for g in gradients if g is not None])

    expected = run_step()
    report = patch(model)
    calls, start_counts, call_counts = Calls(), {}, {}
    for name in report.changed:
        module = model.get_submodule(name)
        prefix = "rope" if report.changed[name] == "RoPE" else "norm"

        def count(prefix=prefix):
            return sum(n for operator, n in calls.counts.items() if prefix in operator)

        module.register_forward_pre_hook(lambda *_, n=name, f=count: start_counts.update({n: f()}))
        module.register_forward_hook(
            lambda *_, n=name, f=count: call_counts.update({n: f() - start_counts[n]})
        )
    with calls:
        actual = run_step()
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        tolerance = 1e-4 * expected_tensor.abs().max().item()
        torch.testing.assert_close(actual_tensor, expected_tensor, rtol=0, atol=tolerance)
    forward = {name: n for name, n in calls.counts.items() if "backward" not in name}
    assert forward == expected_calls, report
    assert calls.counts == forward | {f"{name}_backward": n for name, n in forward.items()}
    assert [name for name, count in call_counts.items() if not count] == list(idle_modules)
    return report


# ---- transformers --------------------------------------------------------------------------------

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 64}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
SIZES |= {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
SIZES |= {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
SIZES |= {"image_size": 16, "patch_size": 4, "bos_token_id": 1, "eos_token_id": 2}

LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 16, "qk_nope_head_dim": 8}
LATENT |= {"v_head_dim": 8, "n_routed_experts": 4, "n_group": 1, "topk_group": 1}
LATENT |= {"first_k_dense_replace": 1}
T5 = {"d_kv": 16, "d_ff": 32, "num_decoder_layers": 2}
SEQ2SEQ = {"decoder_layers": 2, "decoder_attention_heads": 2}
SEQ2SEQ |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}

# Model type -> calls of rms_norm, layer_norm and rope in one forward pass, and further settings.
FAMILIES = {
    "llama": (5, 0, 4, {}),
    "llama4_text": (5, 0, 4, {"intermediate_size_mlp": 32, "use_qk_norm": False}),
    "mistral": (5, 0, 4, {}),
    "mixtral": (5, 0, 4, {}),
    "ministral": (5, 0, 4, {}),
    "qwen2": (5, 0, 4, {}),
    "qwen2_moe": (5, 0, 4, {}),
    "qwen3": (9, 0, 4, {}),
    "qwen3_moe": (9, 0, 4, {}),
    "gemma": (5, 0, 4, {}),
    "gemma2": (9, 0, 4, {}),
    "gemma3_text": (13, 0, 4, {}),
    "phi": (0, 3, 4, {}),
    "phi3": (5, 0, 4, {}),
    "deepseek_v2": (9, 0, 4, LATENT),
    "deepseek_v3": (9, 0, 4, LATENT),
    "gpt_oss": (5, 0, 4, {}),
    "gpt_neox": (0, 5, 4, {}),
    "gptj": (0, 3, 4, {"rotary_dim": 8}),
    "gpt2": (0, 5, 0, {}),
    "falcon": (0, 3, 4, {"head_dim": None}),
    "glm4": (9, 0, 4, {}),
    "cohere": (0, 7, 4, {"use_qk_norm": True}),
    "olmo": (0, 5, 4, {}),
    "olmo2": (9, 0, 4, {}),
    "olmoe": (9, 0, 4, {}),
    "granite": (5, 0, 4, {}),
    "smollm3": (5, 0, 4, {}),
    "starcoder2": (0, 5, 4, {}),
    "stablelm": (0, 5, 4, {}),
    "nemotron": (0, 5, 4, {}),
    "ernie4_5": (5, 0, 4, {}),
    "bloom": (0, 6, 0, {}),
    "t5": (12, 0, 0, T5),
    "bart": (0, 12, 0, SEQ2SEQ),
    "bert": (0, 5, 0, {}),
    "modernbert": (0, 5, 4, {}),
    "vit": (0, 5, 0, {}),
    "dinov2": (0, 5, 0, {}),
    "convnext": (0, 5, 0, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_family(family):
    *counts, settings = FAMILIES[family]
    settings = {name: value for name, value in (SIZES | settings).items() if value is not None}
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    if model.main_input_name == "pixel_values":
        batch = {"pixel_values": torch.randn(2, 3, 16, 16)}
    else:
        batch = {"input_ids": torch.randint(3, 60, (2, 7))}
    if model.config.is_encoder_decoder:
        batch["decoder_input_ids"] = batch["input_ids"]

    def compute_output():
        output = model(**batch)
        return output.pooler_output if family == "convnext" else output.last_hidden_state

    names = "rms_norm", "layer_norm", "rope"
    expected_calls = {name: count for name, count in zip(names, counts, strict=True) if count}
    assert not check_end_to_end(model, compute_output, expected_calls).left


# ---- diffusers -----------------------------------------------------------------------------------


def test_diffusers_unet():
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
    )
    inputs = torch.randn(1, 4, 8, 8), 3, torch.randn(1, 5, 8)
    expected_calls = {"group_norm": 21, "layer_norm": 12}
    assert not check_end_to_end(model, lambda: model(*inputs).sample, expected_calls).left


def test_diffusers_vae():
    model = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)
    x = torch.randn(1, 3, 8, 8)
    assert not check_end_to_end(model, lambda: model(x).sample, {"group_norm": 18}).left


def test_diffusers_flux():
    model = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=8,
        pooled_projection_dim=8,
        axes_dims_rope=(4, 4, 8),
    )
    batch = {
        "hidden_states": torch.randn(1, 6, 4),
        "encoder_hidden_states": torch.randn(1, 3, 8),
        "pooled_projections": torch.randn(1, 8),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.randn(6, 3),
        "txt_ids": torch.randn(3, 3),
    }
    expected_calls = {"layer_norm": 6, "rms_norm": 6, "rope": 4}
    report = check_end_to_end(model, lambda: model(**batch).sample, expected_calls)
    assert report.changed["transformer_blocks.0.attn"] == "RoPE"
    assert all(f"{name}.norm" in report.changed for name in report.left)  # the adaptive norms


def test_diffusers_wan():
    model = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=4,
        out_channels=4,
        text_dim=8,
        freq_dim=8,
        ffn_dim=16,
        num_layers=1,
        rope_max_seq_len=8,
    )
    inputs = torch.randn(1, 4, 2, 4, 4), torch.tensor([3]), torch.randn(1, 3, 8)
    expected_calls = {"layer_norm": 4, "rms_norm": 4, "rope": 2}
    idle_modules = ["blocks.0.attn2"]  # cross-attention gets no tables, so it applies no RoPE
    report = check_end_to_end(model, lambda: model(*inputs).sample, expected_calls, idle_modules)
    assert not report.left
