"""Which tensors the C library can read, and what becomes of the others."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lanewise import _overlap

# In the order of lw_dtype.
FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)

INTEGER_TYPES = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)

# As in array_kind.h.
Role = Literal["values", "mask", "indices", "output", "matrix", "upload"]


def check_tensor(tensor: Tensor, role: Role) -> None:
    """Raise TypeError if no copy of the tensor would do either."""
    if tensor.is_nested:
        raise TypeError("nested tensors are not supported; pad it, or pass its parts one by one")
    if tensor.layout != torch.strided:
        raise TypeError(f"layout {tensor.layout} is not supported; pass its .to_dense()")
    if tensor.device.type not in ("cpu", "cuda", "meta"):
        raise TypeError(f"device {tensor.device} is not supported; move it to the CPU or to CUDA")
    if tensor.is_cuda and torch.version.hip and role not in ("matrix", "upload"):
        raise TypeError(
            f"device {tensor.device} is a ROCm GPU, for which Lanewise has no kernels; move it to "
            "the CPU"
        )
    if tensor.dtype in FLOAT_TYPES:
        return
    if role == "output" or tensor.dtype not in (*INTEGER_TYPES, torch.bool):
        raise TypeError(
            f"type {tensor.dtype} is not supported; expected float16, bfloat16, float32 or float64"
        )
    if role == "mask" and tensor.dtype != torch.bool:
        raise TypeError(
            f"type {tensor.dtype} is ambiguous; pass booleans that are true for what to keep, or "
            "floats to add"
        )


def float_type(tensor: Tensor) -> torch.dtype:
    """The type in which C sees a tensor of values."""
    return tensor.dtype if tensor.dtype in FLOAT_TYPES else torch.float64


def needs_gradient(tensor: Tensor) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def is_writable(tensor: Tensor) -> bool:
    """An inference tensor has no version by which autograd could notice a write."""
    return not tensor.is_inference() or torch.is_inference_mode_enabled()


def _is_freed(tensor: Tensor) -> bool:
    """PyTorch's own copy of such a tensor, or to one, would crash."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or not torch._C._has_storage(tensor):
        return False
    return bool(not tensor.untyped_storage().nbytes() and tensor.numel())


def check_memory(tensor: Tensor, role: Role) -> None:
    """Raise what only a real tensor can show, and not one that is being traced."""
    if _is_freed(tensor):
        raise ValueError("its storage has been freed")
    if role == "output" and not is_writable(tensor):
        raise RuntimeError(
            "is an inference tensor, which PyTorch lets only inference mode write; pass a clone"
        )


def _has_address(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta
    return is_plain and torch._C._has_storage(tensor) and not torch._is_functional_tensor(tensor)


def _get_hint(size: Any) -> int:
    """A symbolic size's value while it is traced, with no guard. 1 if it depends on the data."""
    return (size.node.hint or 1) if isinstance(size, torch.SymInt) else size


def check_outputs_disjoint(out: Tensor | None, sum_out: Tensor | None) -> None:
    """Raise ValueError if an output overlaps itself or the other, for traced tensors too."""
    outputs = {n: t for n, t in (("out", out), ("sum_out", sum_out)) if t is not None}
    if all(map(_has_address, outputs.values())):
        _overlap.check_arrays_disjoint(outputs)
        return
    views = {}
    for name, tensor in outputs.items():
        offset, *strides = (
            _get_hint(step) * tensor.itemsize
            for step in (tensor.storage_offset(), *tensor.stride())
        )
        shape = list(map(_get_hint, tensor.shape))
        views[name] = _overlap.make_address_view(offset, shape, strides, tensor.itemsize)
    if len(views) == 2 and torch._C._is_alias_of(out, sum_out):
        _overlap.check_views_disjoint(views)
    else:
        for name, view in views.items():
            _overlap.check_views_disjoint({name: view})


def usable(tensor: Tensor, role: Role) -> Tensor:
    """A copy that C can use, of a tensor that it cannot."""
    check_tensor(tensor, role)
    check_memory(tensor, role)
    dtype = float_type(tensor)
    if role in ("mask", "indices", "upload") and tensor.dtype not in FLOAT_TYPES:
        dtype = tensor.dtype if tensor.dtype in (torch.bool, torch.int32) else torch.int64
    copy = tensor.to("cpu" if role in ("matrix", "upload") else tensor.device, dtype, copy=True)
    if (tensor.dtype, dtype) == (torch.uint64, torch.int64) and (wrapped := copy[copy < 0]).numel():
        error = IndexError if role == "indices" else OverflowError
        raise error(f"holds {int(wrapped.max()) + 2**64}, which is too large for int64")
    return copy


def as_tensor(value: Any) -> Tensor:
    """An operand as a tensor. Lists and numbers have the types that NumPy gives them."""
    if isinstance(value, Tensor):
        return value
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    array = np.array(value)
    if torch.compiler.is_dynamo_compiling():
        return torch.from_numpy(array)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
