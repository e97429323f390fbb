"""How Lanewise and each peer compute a case. A peer that lacks the case gives None."""

import functools
import math
import types
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import lanewise as lw

from .cases import GROUP_COUNT, LOSS, SAMPLING, Case
from .definitions import (
    CAUSAL_SCALE,
    EPS,
    RMS_EPS,
    SOFTCAP,
    SOFTCAP_SCALE,
    TEMPERATURE,
    Function,
    define_operator,
    sample_top_p,
)
from .kernel import Call, Kernel, bind_function
from .operands import DTYPES, ROPE_BASE, Operands, make_matrix

PEER_MODULES = {"eager": "torch", "compile": "torch", "liger": "liger_kernel", "quack": "quack"}


def _make_rotation(case: Case) -> str | lw.Rotation:
    if case.rotation.startswith("dense"):
        return lw.Rotation.from_matrix(make_matrix(case).float().numpy())
    if case.rotation == "blocks":
        return lw.Rotation(case.shape[-1], blocks=case.blocks)
    if case.rotation == "partial":
        return lw.Rotation(case.shape[-1], length=case.rotary_dim)
    return case.rotation


def _make_lanewise_kernel(case: Case) -> Kernel:
    rotation, dim, dtype = _make_rotation(case), case.shape[-1], DTYPES[case.dtype]
    functions: dict[str, Function] = {
        "causal": partial(lw.softmax, scale=CAUSAL_SCALE, causal=True),
        "softcap": partial(lw.softmax, scale=SOFTCAP_SCALE, softcap=SOFTCAP),
        "mask": lambda x, mask: lw.softmax(x, mask=mask),
        "adaptive": partial(lw.layer_norm, weight_offset=1.0),
        "group_norm": lambda x, weight, bias: lw.group_norm(x, GROUP_COUNT, weight, bias),
        "rope": lambda x, cos, sin, extra=None: lw.rope(
            x, cos, sin, rotation, positions=extra if case.positions else None
        ),
        "rms_norm_rope": lambda x, weight, cos, sin, positions=None: lw.rms_norm_rope(
            x, weight, cos, sin, rotation, positions=positions
        ),
        "rope_tables": lambda positions, _: lw.rope_tables(
            positions, dim, base=ROPE_BASE, dtype=dtype
        ),
        LOSS: lambda x, target: (lw.logsumexp(x, -1) - x.gather(-1, target[:, None])[:, 0]).mean(),
        SAMPLING: lambda x, uniform: sample_top_p(lw.softmax(x, scale=1 / TEMPERATURE), uniform),
    }
    function = functions.get(case.form or case.op) or partial(getattr(lw, case.op), axis=case.axis)
    return Kernel(partial(bind_function, case, function))


def _make_eager_kernel(case: Case) -> Kernel:
    return Kernel(partial(bind_function, case, define_operator(case, DTYPES[case.dtype])))


def _make_compiled_kernel(case: Case) -> Kernel:
    from torch._functorch import config

    config.donated_buffer = False  # which retain_graph=True requires
    # Dynamo caches by code object. With a shared one, a call would check other cases' guards too.
    function = define_operator(case, DTYPES[case.dtype])
    code = function.__code__.replace()
    function = types.FunctionType(
        code, function.__globals__, argdefs=function.__defaults__, closure=function.__closure__
    )
    compiled = torch.compile(function, dynamic=False, fullgraph=True)
    return Kernel(partial(bind_function, case, compiled))


def _has_plain_rows(case: Case) -> bool:
    """Whether x is a matrix of rows with no fused option, which is what Liger and QuACK take."""
    is_innermost = case.axis == -1 or math.prod(case.shape[case.axis + 1 :]) == 1
    return is_innermost and case.form is None


def _bind_rows(case: Case, function: Function, operands: Operands) -> Call:
    length = case.shape[case.axis]
    rows = operands.map(lambda t: t.view(-1, length) if t.shape == case.shape else t)
    return bind_function(case, function, rows)


def _bind_liger_rope(case: Case, operands: Operands) -> Call:
    """Liger rotates two token-major tensors in place, so each gets half of the heads."""
    from liger_kernel.ops.rope import rope_backward
    from liger_kernel.transformers.functional import liger_rope

    inputs = operands.inputs
    source = operands.output_grads[0] if case.backward else inputs["x"]
    q, k = (half.contiguous().transpose(1, 2) for half in source.transpose(1, 2).chunk(2, 2))
    cos, sin = (
        (inputs[name][inputs["positions"]] if case.positions else inputs[name])[:, 0]
        for name in ("cos", "sin")
    )
    function = rope_backward if case.backward else liger_rope
    return partial(function, q, k, cos, sin, rotary_dim=case.rotary_dim)


def _make_liger_kernel(case: Case) -> Kernel | None:
    import liger_kernel.transformers.functional as liger

    make_kernel = partial(Kernel, may_overwrite_inputs=True)

    def normalize_groups(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return liger.liger_group_norm(x, weight, bias, case.shape[1], GROUP_COUNT, EPS)

    functions: dict[str, Function] = {
        "softmax": liger.liger_softmax,
        "rms_norm": partial(liger.liger_rms_norm, eps=RMS_EPS),
        "layer_norm": partial(liger.liger_layer_norm, eps=EPS),
        "add_rms_norm": partial(liger.liger_fused_add_rms_norm, eps=RMS_EPS),
        LOSS: liger.liger_cross_entropy,
        SAMPLING: lambda x, uniform: sample_top_p(liger.liger_softmax(x / TEMPERATURE), uniform),
    }
    if case.op == "rope" and case.rotation in ("half", "partial"):
        return make_kernel(
            partial(_bind_liger_rope, case), get_outputs=lambda halves: (torch.cat(halves, 1),)
        )
    if case.op == "group_norm":
        return make_kernel(partial(bind_function, case, normalize_groups))
    if case.op in functions and _has_plain_rows(case):
        return make_kernel(partial(_bind_rows, case, functions[case.op]))
    return None


def _bind_quack_rope(case: Case, operands: Operands) -> Call:
    """QuACK takes [batch, tokens, heads, head size], and tables with one entry for each pair."""
    from quack.rotary import apply_rotary

    inputs, is_interleaved = operands.inputs, case.rotation == "interleaved"
    source = operands.output_grads[0] if case.backward else inputs["x"]
    pairs = slice(None, None, 2) if is_interleaved else slice(case.rotary_dim // 2)
    cos, sin = (inputs[name].flatten(0, -2)[:, pairs].contiguous() for name in ("cos", "sin"))
    offsets = inputs["positions"][:, 0, 0].int() if case.positions else None
    return partial(
        apply_rotary,
        source.transpose(1, 2),
        cos,
        sin,
        offsets,
        interleaved=is_interleaved,
        conjugate=case.backward,
    )


def _bind_quack_layer_norm(case: Case, operands: Operands) -> Call:
    """QuACK's LayerNorm takes f32 weights, and has no autograd function."""
    from quack.rmsnorm import layernorm_bwd, layernorm_fwd

    x, weight, bias = (tensor.detach() for tensor in operands.inputs.values())
    x, weight, bias = x.view(-1, len(weight)), weight.float(), bias.float()
    if not case.backward:
        return partial(layernorm_fwd, x, weight, bias, EPS)
    _, rstd, mean = layernorm_fwd(x, weight, bias, EPS, return_rstd=True, return_mean=True)
    return partial(layernorm_bwd, x, weight, operands.output_grads[0].view(x.shape), rstd, mean)


def _make_quack_kernel(case: Case) -> Kernel | None:
    from quack import cross_entropy, rmsnorm, softmax
    from quack.rmsnorm import rmsnorm_fwd
    from quack.softmax import softmax_fwd

    functions: dict[str, Function] = {
        LOSS: cross_entropy,
        SAMPLING: lambda x, uniform: sample_top_p(softmax_fwd(x / TEMPERATURE), uniform),
    }
    if case.backward:
        functions["softmax"] = softmax
        functions["rms_norm"] = partial(rmsnorm, eps=RMS_EPS)
        functions["add_rms_norm"] = lambda x, residual, weight: rmsnorm(
            x, weight, residual=residual, eps=RMS_EPS, prenorm=True
        )
    else:  # with no autograd function, which would add host time
        functions["softmax"] = softmax_fwd
        functions["rms_norm"] = lambda x, weight: rmsnorm_fwd(x, weight, eps=RMS_EPS)[0]
        functions["add_rms_norm"] = lambda x, residual, weight: rmsnorm_fwd(
            x, weight, residual=residual, eps=RMS_EPS
        )

    if case.op == "rope" and case.rotation in ("half", "interleaved", "partial"):
        return Kernel(partial(_bind_quack_rope, case), get_outputs=lambda y: (y.transpose(1, 2),))
    if _has_plain_rows(case) and case.shape[case.axis] <= 262144:  # its longest row
        if case.op == "layer_norm":
            return Kernel(partial(_bind_quack_layer_norm, case))
        if case.op in functions:
            return Kernel(partial(_bind_rows, case, functions[case.op]))
    return None


_FACTORIES: dict[str, Callable[[Case], Kernel | None]] = {
    "lanewise": _make_lanewise_kernel,
    "eager": _make_eager_kernel,
    "compile": _make_compiled_kernel,
    "liger": _make_liger_kernel,
    "quack": _make_quack_kernel,
}


@functools.cache
def get_kernel(case: Case, implementation: str) -> Kernel | None:
    return _FACTORIES[implementation](case)
