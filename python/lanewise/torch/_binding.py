"""All that the extension module takes from PyTorch, by these names. See torch_api.h."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.nn import Parameter

from lanewise.torch._dispatch import dispatch
from lanewise.torch._fx import trace_call
from lanewise.torch._operators import OPERATORS
from lanewise.torch._tensors import FLOAT_TYPES, as_tensor, is_writable, needs_gradient, usable

__all__ = [
    "FLOAT_TYPES",
    "Parameter",
    "as_tensor",
    "dispatch",
    "is_writable",
    "needs_gradient",
    "trace_call",
    "upload",
    "usable",
]

NODES = {name: operator.attach_node for name, operator in OPERATORS.items()}

EXCHANGE = Tensor.__dlpack_c_exchange_api__

FORWARD_AD, DUAL_LEVEL = vars(forward_ad), "_current_level"
PROFILER, IS_PROFILING = vars(profiler), "_is_profiler_enabled"

has_function_mode = torch._C._is_torch_function_mode_enabled
increment_version = torch._C._increment_version


def holds_its_values(tensor: Tensor) -> bool:
    """A negated view's memory has the other sign, zeros may have none, and sharding frees it."""
    is_lazy = tensor.is_neg() or tensor._is_zerotensor()
    return not is_lazy and tensor.untyped_storage().nbytes() > 0


def is_tracing() -> bool:
    """Whether a call that went past the dispatcher would be missing from a graph or a transform."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
    )


def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, gpu: int) -> Tensor:
    """`gpu` is -1 for the CPU."""
    device = "cpu" if gpu < 0 else torch.device("cuda", gpu)
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def upload(value: Any, gpu: int) -> Tensor:
    """A number or a list as a tensor on a GPU. A CUDA graph can capture a fill, but no copy."""
    source = as_tensor(value)
    tensor = empty(source.shape, source.stride(), source.dtype, gpu)
    return tensor.copy_(source) if source.ndim else tensor.fill_(source.item())


def probe() -> tuple[Tensor, int, int, int]:
    """For torch_shortcuts.c: a tensor, its TensorImpl, and the keys of torch.func and torch.jit."""
    tensor = Tensor()
    keys = map(torch._C._dispatch_key_parse, ["FuncTorchDynamicLayerFrontMode", "Tracer"])
    transform_key, jit_tracer_key = map(int, keys)
    return tensor, tensor._cdata, transform_key, jit_tracer_key
