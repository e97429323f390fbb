"""Lanewise in PyTorch models: the norms as modules, and `patch` for a model that exists.

The functions of `lanewise` take tensors without this import. It also defines torch.ops.lanewise,
which a program needs before it loads an exported graph.
"""

import torch

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"Lanewise needs PyTorch 2.10 or later, not {torch.__version__}")

from lanewise.torch import _operators  # noqa: F401
from lanewise.torch._modules import GroupNorm, LayerNorm, RMSNorm
from lanewise.torch._patch import Patch, patch
from lanewise.torch._subclass import register

__all__ = ["GroupNorm", "LayerNorm", "Patch", "RMSNorm", "patch", "register"]
