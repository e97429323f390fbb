"""torch.nn's norms, with their constructors, state dicts, result types and memory formats."""

import torch
from torch import Tensor, nn
from torch._prims_common import suggest_memory_format

import lanewise as lw
from lanewise.torch._support import is_cuda_autocast, is_supported

# It does not in PyTorch 2.10.
_AUTOCAST_WIDENS_RMS_NORM = torch._C._dispatch_has_kernel_for_dispatch_key(
    "aten::rms_norm", "AutocastCUDA"
)


class LayerNorm(nn.LayerNorm):  # type: ignore[misc]
    """torch.nn.LayerNorm on Lanewise."""

    def forward(self, input: Tensor) -> Tensor:
        return _layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm):  # type: ignore[misc]
    """torch.nn.RMSNorm on Lanewise."""

    def forward(self, x: Tensor) -> Tensor:
        return _rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(nn.GroupNorm):  # type: ignore[misc]
    """torch.nn.GroupNorm on Lanewise."""

    def forward(self, input: Tensor) -> Tensor:
        return _group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def _layer_norm(
    x: Tensor, shape: tuple[int, ...], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if not is_supported(x, weight, bias):
        return nn.functional.layer_norm(x, shape, weight, bias, eps)
    axis = _trailing_axes(x, shape)
    x = x.contiguous()  # callers rely on a contiguous result, for .view
    return lw.layer_norm(x, weight, bias, axis=axis, eps=eps, dtype=_autocast_type(x))


def _rms_norm(
    x: Tensor, shape: tuple[int, ...], weight: Tensor | None, eps: float | None
) -> Tensor:
    if not is_supported(x, weight):
        return nn.functional.rms_norm(x, shape, weight, eps)
    axis = _trailing_axes(x, shape)
    x = _contiguous_or_channels_last(x)
    if eps is None:
        eps = 2.0**-52 if x.dtype == torch.float64 else 2.0**-23
    dtype = _autocast_type(x) if _AUTOCAST_WIDENS_RMS_NORM else None
    return lw.rms_norm(x, weight, axis=axis, eps=eps, dtype=dtype)


def _group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if not is_supported(x, weight, bias):
        return nn.functional.group_norm(x, groups, weight, bias, eps)
    x = _contiguous_or_channels_last(x)
    return lw.group_norm(x, groups, weight, bias, eps=eps, dtype=_autocast_type(x))


# To torch.fx, each is one node, as torch.nn's modules are.
torch.fx.wrap("_layer_norm")
torch.fx.wrap("_rms_norm")
torch.fx.wrap("_group_norm")


def _trailing_axes(x: Tensor, shape: tuple[int, ...]) -> int | range:
    if x.shape[-len(shape) :] != tuple(shape):
        raise RuntimeError(f"x: has shape {list(x.shape)}; expected one that ends in {list(shape)}")
    return -1 if len(shape) == 1 else range(-len(shape), 0)


def _autocast_type(x: Tensor) -> torch.dtype | None:
    """On CUDA, and there alone, autocast makes PyTorch's norms return f32."""
    return torch.float32 if is_cuda_autocast(x) and x.dtype != torch.float64 else None


def _contiguous_or_channels_last(x: Tensor) -> Tensor:
    """`x` in the memory format of the result of PyTorch's GroupNorm and RMSNorm."""
    if x.is_contiguous():
        return x
    return x.contiguous(memory_format=suggest_memory_format(x)) if x.is_cpu else x.contiguous()
