"""Forward and backward of a small Llama with random weights, in eager mode with no graph."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from .cases import Case
from .check import find_mismatch
from .operands import DTYPES
from .timing import time_rounds

TOLERANCE = 0.1  # against the unpatched model, which rounds to bf16 after every step


def _patch_with_lanewise(model: Any) -> None:
    from lanewise.torch import patch

    report = patch(model)
    if report.left:
        raise RuntimeError(f"patch left modules unchanged: {report.left}")


def _patch_with_liger(model: Any, **options: bool) -> None:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama(model=model, **options)


# "liger" switches the same layers as Lanewise: RMSNorm and RoPE.
PATCHES: dict[str, Callable[[Any], None]] = {
    "lanewise": _patch_with_lanewise,
    "eager": lambda model: None,
    "liger": partial(_patch_with_liger, swiglu=False, fused_linear_cross_entropy=False),
    "liger_default": _patch_with_liger,
}


def _make_model(case: Case, device: str) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    _, token_count, hidden_size = case.shape
    config = LlamaConfig(
        vocab_size=32 * hidden_size,
        hidden_size=hidden_size,
        intermediate_size=11 * hidden_size // 4,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=4,
        max_position_embeddings=token_count,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return LlamaForCausalLM(config).to(DTYPES[case.dtype]).train()


def _run_step(model: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the loss, and a gradient that has passed through every layer."""
    model.zero_grad()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    return loss.detach().float(), model.model.embed_tokens.weight.grad


def measure_step(device: str, case: Case, implementation: str) -> dict[str, Any] | None:
    if implementation not in PATCHES:
        return None
    from transformers.models.llama import modeling_llama

    model = _make_model(case, device)
    tokens = torch.randint(model.config.vocab_size, case.shape[:2], device=device)
    run_step = partial(_run_step, model, tokens)
    reference = [output.float() for output in run_step()]
    with mock.patch.dict(vars(modeling_llama)):  # Liger replaces this module's globals
        PATCHES[implementation](model)
        mismatch = find_mismatch(run_step(), reference, TOLERANCE, elementwise=False)
        return {"gpu_us": time_rounds(run_step, device), "is_captured": False, "mismatch": mismatch}
