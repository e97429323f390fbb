"""Switches one model's norms and RoPE to Lanewise, and reports what it did."""

import functools
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor

from lanewise.torch import _subclass
from lanewise.torch._subclass import _new_patched  # noqa: F401 (pickles name it in this module)
from lanewise.torch._support import has_cuda_kernels
from lanewise.torch._tensors import FLOAT_TYPES
from lanewise.torch._trials import MismatchError

_FUSED_PATH = "nn.TransformerEncoderLayer's fused inference path does not call it"


class Patch:
    """What `patch` did. It prints as a summary, and undoes itself at the end of a `with` block.

    changed  For each module's name, "norm" or "RoPE": what now runs on Lanewise.
    left     For each norm or user of RoPE that stays as it was, the reason.
    """

    def __init__(self) -> None:
        self.changed: dict[str, str] = {}
        self.left: dict[str, str] = {}
        self._summary: Counter[str] = Counter()
        self._switched: list[Any] = []
        self._model: weakref.ref[nn.Module] | None = None
        self._previously_patched: list[Any] = []

    def undo(self) -> None:
        """Restore the class of each changed module, and of copies of them inside the model."""
        model = self._model and self._model()
        if model is not None and self._switched:  # PEFT, for one, inserts copies of modules
            excluded_ids = set(map(id, self._previously_patched))
            self._switched += [t for _, _, t in _list_targets(model) if id(t) not in excluded_ids]
        while self._switched:
            _subclass.restore_class(self._switched.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        lines = [f"{count:4} {what}" for what, count in self._summary.items()]
        return "\n".join([f"Changed {len(self.changed)} modules, left {len(self.left)}", *lines])


def patch(model: nn.Module) -> Patch:
    """Run the norms and RoPE of `model`, and of no other, on Lanewise.

    Its modules, parameters, hooks and state dict stay the same. A module is changed if trials show
    that it computes one of Lanewise's formulas. It runs its original code for unsupported calls.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, not {type(model).__name__}")
    report = Patch()
    report._model = weakref.ref(model)
    report._previously_patched = [t for _, _, t in _list_targets(model) if _subclass.is_patched(t)]
    fused_norms = {
        id(norm): layer.training
        for layer in model.modules()
        if _has_fused_path(layer)
        for norm in (layer.norm1, layer.norm2)
    }
    classify_target = functools.cache(_subclass.classify_target)
    switched_ids = set()
    for name, module, target in _list_targets(model):
        if (kind := classify_target(type(target))) is None:  # type: ignore[arg-type]
            continue
        class_name = type(target).__name__
        try:
            if not fused_norms.get(id(module), True):
                raise MismatchError(_FUSED_PATH)
            _check_parameters(module, kind)
            if id(target) not in switched_ids:  # modules may share a processor
                _subclass.switch_class(target)
        except MismatchError as error:
            report.left[name] = str(error)
            report._summary[f"{class_name}: left, as {error}"] += 1
        else:
            switched_ids.add(id(target))
            report._switched.append(target)
            report.changed[name] = kind
            note = f", but {_FUSED_PATH}" if id(module) in fused_norms else ""
            report._summary[f"{class_name}: {kind} on Lanewise{note}"] += 1
    return report


def _list_targets(model: nn.Module) -> Iterator[tuple[str, nn.Module, Any]]:
    """(name, module, object to switch). In diffusers, a module's processor applies its RoPE."""
    for name, module in model.named_modules():
        yield name, module, module
        if callable(processor := vars(module).get("processor")):
            yield name, module, processor


def _has_fused_path(layer: Any) -> bool:
    """The conditions of nn.TransformerEncoderLayer.forward that do not depend on the call."""
    if not isinstance(layer, nn.TransformerEncoderLayer):  # a ScriptModule class has no `forward`
        return False
    if type(layer).forward is not nn.TransformerEncoderLayer.forward:
        return False
    attention = layer.self_attn
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and getattr(attention, "batch_first", False)
        and getattr(attention, "in_proj_bias", None) is not None
        and attention.num_heads % 2 == 0
        and layer.activation_relu_or_gelu
        and not any(
            module._forward_hooks or module._forward_pre_hooks for module in layer.modules()
        )
    )


def _check_parameters(module: nn.Module, kind: str) -> None:
    """Raises MismatchError if the parameters show that each call would run the original code."""
    if kind == "norm" and getattr(module, "qconfig", None) is not None:
        raise MismatchError("it is configured for torch.ao quantization")
    for name, parameter in module.named_parameters(recurse=kind == "RoPE"):
        device = parameter.device
        has_kernels = device.type == "cuda" and has_cuda_kernels(device.index)
        if not has_kernels and device.type not in ("cpu", "meta"):
            raise MismatchError(f"this build of Lanewise has no kernels for {device}")
        if kind == "RoPE":  # whose operands are activations
            continue
        if parameter.dtype not in FLOAT_TYPES:
            raise MismatchError(f"its {name} has type {parameter.dtype}")
        # FSDP2 shards on the last mesh axis, and passes plain tensors to forward.
        is_fsdp = hasattr(parameter, "placements") and parameter.placements[-1].is_shard()
        if not is_fsdp and type(parameter) not in (nn.Parameter, Tensor, FakeTensor):
            raise MismatchError(f"its {name} is a {type(parameter).__name__}")
