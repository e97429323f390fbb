"""Each operator in plain PyTorch: the reference, the eager peer and the input of torch.compile."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .cases import GROUP_COUNT, LOSS, SAMPLING, Case

Function = Callable[..., Any]

RMS_EPS = 1e-6
EPS = 1e-5
CAUSAL_SCALE = 0.125
SOFTCAP_SCALE = 8.0
SOFTCAP = 50.0
TEMPERATURE = 0.7
TOP_P = 0.9


def sample_top_p(probabilities: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Also returns the probabilities, which are checked: rounding may change the token."""
    sorted_probabilities, tokens = probabilities.sort(-1, descending=True)
    cumulative = sorted_probabilities.cumsum(-1)
    is_in_nucleus = cumulative - sorted_probabilities < TOP_P
    nucleus_mass = (cumulative * is_in_nucleus).amax(-1, keepdim=True)
    ranks = (cumulative < uniform * nucleus_mass).sum(-1, keepdim=True)
    return probabilities, tokens.gather(-1, ranks)


def _define_softmax(case: Case) -> Function:
    axis = case.axis

    def compute_causal(x: Tensor) -> Tensor:
        index = torch.arange(x.shape[-1], device=x.device)
        return (x * CAUSAL_SCALE).masked_fill(index > index[:, None], -math.inf).softmax(-1)

    forms: dict[str | None, Function] = {
        None: lambda x: x.softmax(axis),
        "causal": compute_causal,
        "softcap": lambda x: (SOFTCAP * torch.tanh(x * (SOFTCAP_SCALE / SOFTCAP))).softmax(-1),
        "mask": lambda x, mask: torch.where(mask, x, -math.inf).softmax(-1),
    }
    return forms[case.form]


def _define_norm(case: Case) -> Function:
    axis, shape = case.axis, (case.shape[case.axis],)
    function, eps = (F.rms_norm, RMS_EPS) if "rms" in case.op else (F.layer_norm, EPS)
    if case.form == "adaptive":
        return lambda x, weight, bias: F.layer_norm(x, shape, eps=eps) * (1 + weight) + bias

    def normalize(x: Tensor, *affine: Tensor) -> Tensor:
        return function(x, shape, *affine, eps=eps)

    def convert_and_normalize(x: Tensor, *affine: Tensor) -> Tensor:
        """PyTorch's fused kernels need the last axis, and one type for all operands."""
        converted = [operand.to(x.dtype) for operand in affine]
        return normalize(x.movedim(axis, -1), *converted).movedim(-1, axis)

    return normalize if axis == -1 and case.weight_dtype is None else convert_and_normalize


def _define_rope(case: Case) -> Function:
    rotation, blocks, rotary_dim = case.rotation, case.blocks, case.rotary_dim
    has_positions = case.positions

    def rotate(x: Tensor, matrix: Tensor | None) -> Tensor:
        if rotation.startswith("dense"):
            return x @ matrix.to(x.dtype)
        if rotation == "interleaved":
            return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
        halves = []
        for block in x.split(blocks, -1) if rotation == "blocks" else [x]:
            first, second = block.chunk(2, -1)
            halves += [-second, first]
        return torch.cat(halves, -1)

    def apply_rope(x: Tensor, cos: Tensor, sin: Tensor, extra: Tensor | None = None) -> Tensor:
        """`extra` is the positions or the matrix."""
        if has_positions:
            cos, sin = cos[extra], sin[extra]
        if rotation != "partial":
            return x * cos + rotate(x, extra) * sin
        rotary, unchanged = x.split((rotary_dim, x.shape[-1] - rotary_dim), -1)
        return torch.cat((rotary * cos + rotate(rotary, extra) * sin, unchanged), -1)

    return apply_rope


def define_operator(case: Case, dtype: torch.dtype) -> Function:
    """`dtype` is the result's type where no input determines it."""
    axis = case.axis
    normalize, apply_rope = _define_norm(case), _define_rope(case)

    def add_and_normalize(x: Tensor, residual: Tensor, *affine: Tensor) -> tuple[Tensor, Tensor]:
        total = x + residual
        return normalize(total, *affine), total

    def compute_tables(positions: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        angles = positions[:, None] * frequencies
        angles = torch.cat((angles, angles), -1)
        return angles.cos().to(dtype), angles.sin().to(dtype)

    if case.op == "softmax":
        return _define_softmax(case)
    functions: dict[str, Function] = {
        "log_softmax": lambda x: x.log_softmax(axis),
        "logsumexp": lambda x: x.logsumexp(axis),
        "mean_var": lambda x: torch.var_mean(x, axis, correction=0)[::-1],
        "rms_norm": normalize,
        "layer_norm": normalize,
        "add_rms_norm": add_and_normalize,
        "add_layer_norm": add_and_normalize,
        "group_norm": lambda x, weight, bias: F.group_norm(x, GROUP_COUNT, weight, bias, EPS),
        "rope": apply_rope,
        "rms_norm_rope": lambda x, weight, *tables: apply_rope(normalize(x, weight), *tables),
        "rope_tables": compute_tables,
        LOSS: lambda x, target: F.cross_entropy(x.float(), target),
        SAMPLING: lambda x, uniform: sample_top_p((x / TEMPERATURE).softmax(-1), uniform),
    }
    return functions[case.op]
