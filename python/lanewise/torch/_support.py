"""Which calls of a module run on Lanewise. For all others the module runs PyTorch's code."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn import Parameter

import lanewise as lw
from lanewise.torch._tensors import FLOAT_TYPES


@functools.cache
def _get_devices() -> list[str]:
    return lw.info()["devices"]


def has_cuda_kernels(index: int) -> bool:
    return not torch.version.hip and f"cuda:{index}" in _get_devices()


# torch.compiler.assume_constant_result sets this attribute, but takes seconds to import Dynamo.
vars(has_cuda_kernels)["_dynamo_marked_constant"] = True


def _is_export_tensor(value: Any) -> bool:
    """Whether `value` is a placeholder of a tracer that can record torch.ops.lanewise."""
    return type(value) in (FakeTensor, FunctionalTensor) and not torch.onnx.is_in_onnx_export()


def is_supported(x: Any, *operands: Any) -> bool:
    """Whether Lanewise has a kernel for `x` and `operands`, of which any may be None."""
    if not (type(x) is Tensor or type(x) is Parameter or _is_export_tensor(x)):
        return False
    if x.dtype not in FLOAT_TYPES or x.layout is not torch.strided or x.is_nested:
        return False
    is_cpu = x.is_cpu
    if not (is_cpu or (x.is_cuda and has_cuda_kernels(x.device.index))):
        return False
    for operand in operands:
        if operand is None:
            continue
        if not (
            type(operand) is Parameter or type(operand) is Tensor or _is_export_tensor(operand)
        ):
            return False
        is_same_device = operand.is_cpu if is_cpu else operand.device == x.device
        if not is_same_device or operand.dtype not in FLOAT_TYPES:
            return False
    return not torch._C._get_tracing_state()  # the TorchScript-based ONNX exporter


def is_cuda_autocast(x: Tensor) -> bool:
    return bool(x.is_cuda and torch.is_autocast_enabled("cuda"))
