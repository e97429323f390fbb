"""Switches one module to Lanewise and back, by giving it a subclass of its class.

Unlike a bound method on the instance, a class also suits copies and replicas, and makes no
reference cycle. The subclass has its base's name, by which other packages recognise layers.
"""

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from lanewise.torch import _call_sites
from lanewise.torch._modules import GroupNorm, LayerNorm, RMSNorm
from lanewise.torch._norm_matching import NormFormula, match_norm
from lanewise.torch._support import is_supported
from lanewise.torch._trials import MismatchError

_NORM_NAME = re.compile(r"Norm(\d[dD])?$|(Layer|RMS|Rms|Group)_?[Nn]orm")
_GENERATED_PREFIXES = ("FSDP", "Replicate", "Parametrized")

_registered_forwards: dict[type, Callable[..., Any] | None] = {}


def register(cls: type[nn.Module], forward: Callable[..., Any] | None = None) -> None:
    """Make later calls of `patch` consider the instances of exactly `cls` as norms.

    forward  None to match by trials, whatever the name of `cls`. Otherwise a function with the
             signature of `cls.forward` that replaces it, without trials, in the calls whose tensor
             arguments and parameters Lanewise supports.
    """
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise TypeError(f"cls: expected a subclass of torch.nn.Module, not {cls!r}")
    if forward is not None and not callable(forward):
        raise TypeError(f"forward: expected a function or None, not {type(forward).__name__}")
    _registered_forwards[cls] = forward


# ---- Classes -------------------------------------------------------------------------------------


def is_patched(target: Any) -> bool:
    return hasattr(type(target), "_unpatched")


def _get_base_class(cls: Any) -> Any:
    """`cls` without the subclasses that FSDP2 and parametrizations generate at run time."""
    base = cls.__bases__[-1]
    is_generated = cls.__qualname__ in [prefix + base.__name__ for prefix in _GENERATED_PREFIXES]
    is_generated &= getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls
    return _get_base_class(base) if is_generated else cls


def _is_patched_class(cls: type) -> bool:
    return "_unpatched" in vars(cls)


def _replace_base(cls: Any, old: type, new: type) -> Any:
    """Rebuilds the subclasses between `cls` and `old`, since their owners rely on the MRO."""
    if cls is old or not issubclass(cls, old):
        return new if cls is old else cls
    members = {k: v for k, v in vars(cls).items() if k not in ("__dict__", "__weakref__")}
    bases = tuple(_replace_base(base, old, new) for base in cls.__bases__)
    return type(cls)(cls.__name__, bases, members)


def _is_bound_forward(value: Any, target: Any) -> bool:
    is_bound = isinstance(value, MethodType) and value.__self__ is target
    return is_bound and value.__func__ is getattr(type(target), "forward", None)


def _switch_class(target: Any, old: type, new: type) -> None:
    """Also rebinds each stored `forward`, such as the `_old_forward` of accelerate's hooks."""
    names = [name for name, value in vars(target).items() if _is_bound_forward(value, target)]
    object.__setattr__(target, "__class__", _replace_base(type(target), old, new))
    for name in names:
        vars(target)[name] = MethodType(type(target).forward, target)


def restore_class(target: Any) -> None:
    for cls in type(target).__mro__:
        if _is_patched_class(cls):
            _switch_class(target, cls, vars(cls)["_unpatched"])


# ---- Matching ------------------------------------------------------------------------------------


def _get_rope_methods(cls: type) -> dict[str, Any]:
    bases = [base for base in reversed(cls.__mro__) if base not in nn.Module.__mro__]
    members = {name: value for base in bases for name, value in vars(base).items()}
    return {
        name: method
        for name, method in members.items()
        if inspect.isfunction(method) and name != "__init__" and _call_sites.list_rope_names(method)
    }


def _has_rope_in_super_call(cls: type) -> bool:
    """Whether `cls` overrides a base's method that has RoPE, and the override uses `super`."""
    overrides = [
        inspect.unwrap(getattr(cls, name))
        for base in cls.__bases__
        if base not in nn.Module.__mro__
        for name in _get_rope_methods(base)
    ]
    return any(inspect.isfunction(f) and "super" in f.__code__.co_names for f in overrides)


def classify_target(cls: type) -> str | None:
    """Returns "norm", "RoPE" or None. It selects the classes for trials and for the report."""
    if _get_base_class(cls) in _registered_forwards:
        return "norm"
    if _get_rope_methods(cls) or any(map(_has_rope_in_super_call, cls.__mro__)):
        return "RoPE"
    names = [getattr(cls, "kernel_layer_name", ""), *(base.__name__ for base in cls.__mro__)]
    return "norm" if issubclass(cls, nn.Module) and any(map(_NORM_NAME.search, names)) else None


def switch_class(target: Any) -> None:
    """Switches a module or a diffusers attention processor, or raises MismatchError."""
    base = _get_base_class(type(target))
    if is_patched(target) or _is_lanewise_forward(getattr(base, "forward", None)):
        raise MismatchError("it is on Lanewise already")
    if "forward" in vars(target):
        name = "_old_forward" if "_hf_hook" in vars(target) else "forward"
        if not _is_bound_forward(vars(target).get(name), target):
            raise MismatchError("it has a forward of its own")
    try:
        if classify_target(base) == "RoPE":
            subclass = _make_rope_class(base, _match_rope_methods(target, base))
        elif forward := _registered_forwards.get(base):
            subclass = _make_registered_class(base, base.forward, forward)
        elif base.forward.__code__.co_filename == nn.modules.normalization.__file__ and (
            forward := _TORCH_FORWARDS.get(base.forward.__qualname__)
        ):
            subclass = _make_torch_class(base, base.forward, forward)
        else:
            subclass = _make_norm_class(base, base.forward, match_norm(target, base))
        _switch_class(target, base, subclass)
    except MismatchError:
        raise
    except Exception as error:  # the trials run arbitrary code
        raise MismatchError(f"a trial raised {type(error).__name__}: {error}") from error


def _match_rope_methods(target: Any, base: type) -> tuple[Any, ...]:
    """(name, method, matched functions) for each method of `base` that calls a RoPE function."""
    if _has_hub_kernel(target):
        raise MismatchError("its RoPE function is replaced by a hub kernel")
    matches = tuple(
        (name, method, calls)
        for name, method in _get_rope_methods(base).items()
        if (calls := _call_sites.match_rope_calls(method))
    )
    if not matches:
        raise MismatchError("its RoPE is in a method, an attribute or a call of `super`")
    return matches


_TORCH_FORWARDS = {cls.forward.__qualname__: cls.forward for cls in (LayerNorm, RMSNorm, GroupNorm)}


def _is_lanewise_forward(forward: Any) -> bool:
    return forward in _TORCH_FORWARDS.values()


def _has_hub_kernel(target: Any) -> bool:
    """Whether `kernels.kernelize` has replaced a function that transformers marks in `target`."""
    for function in getattr(target, "_kernel_funcs", {}).values():
        if "forward" in function.__dict__:
            return True
    return False


# ---- The subclasses ------------------------------------------------------------------------------


def _make_subclass(base: Any, methods: dict[str, Any]) -> Any:
    members = {"__module__": base.__module__, "__qualname__": base.__qualname__, **methods}
    members |= {"__doc__": base.__doc__, "_unpatched": base, "__reduce_ex__": _reduce}
    members["__prepare_scriptable__"] = _prepare_scriptable
    return type(base)(base.__name__, (base,), members)


def _prepare_scriptable(module: Any) -> Any:
    """torch.jit.script compiles the original source, and needs the original method's globals."""
    restore_class(module)
    return module.__prepare_scriptable__() if hasattr(module, "__prepare_scriptable__") else module


def _override_method(base: Any, name: str, original: Any, replacement: Any) -> Any:
    """A method that runs `replacement`, or the method of `base` if that returns NotImplemented.

    It also defers to `base` if that class's method is rebound later, and if a hook calls it
    through a stored reference after `undo`.
    """

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        current = getattr(base, name)
        if current is original and hasattr(self, "_unpatched"):
            result = replacement(self, *args, **kwargs)
            if result is not NotImplemented:
                return result
        return current(self, *args, **kwargs)

    # torch.compile limits the recompilations of each code object.
    method.__code__ = method.__code__.replace(co_name=f"{base.__name__}_{name}")
    return functools.wraps(original)(method)


@functools.cache
def _make_torch_class(base: Any, original: Any, forward: Any) -> Any:
    def set_attribute(self: Any, name: str, value: Any) -> None:
        base.__setattr__(self, name, value)
        if name == "qconfig" and value is not None:  # torch.ao converts only the exact class
            restore_class(self)

    method = _override_method(base, "forward", original, forward)
    return _make_subclass(base, {"forward": method, "__setattr__": set_attribute})


@functools.cache
def _make_norm_class(base: Any, original: Any, formula: NormFormula) -> Any:
    def run_formula(self: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = (*args, *kwargs.values())
        y = formula.run(self, inputs[0]) if len(inputs) == 1 else None
        return NotImplemented if y is None else y

    return _make_subclass(
        base, {"forward": _override_method(base, "forward", original, run_formula)}
    )


@functools.cache
def _make_registered_class(base: Any, original: Any, forward: Any) -> Any:
    def run_registered(self: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = [a for a in (*args, *kwargs.values()) if isinstance(a, (Tensor, torch.fx.Proxy))]
        if tensors and is_supported(*tensors, *self._parameters.values()):
            return forward(self, *args, **kwargs)
        return NotImplemented

    method = _override_method(base, "forward", original, run_registered)
    return _make_subclass(base, {"forward": method})


@functools.cache
def _make_rope_class(base: Any, matches: tuple[Any, ...]) -> Any:
    def override(name: str, original: Any, calls: Any) -> Any:
        redirected = _call_sites.redirect_calls(original, calls)

        def run_redirected(self: Any, *args: Any, **kwargs: Any) -> Any:
            return NotImplemented if _has_hub_kernel(self) else redirected(self, *args, **kwargs)

        return _override_method(base, name, original, run_redirected)

    return _make_subclass(base, {match[0]: override(*match) for match in matches})


# ---- Pickles and copies --------------------------------------------------------------------------


def _reduce(target: Any, protocol: int) -> Any:
    if not _is_patched_class(type(target)):  # a subclass of it
        return target._unpatched.__reduce_ex__(target, protocol)
    return _new_patched, (target._unpatched,), target.__getstate__() or {}


class _PendingInstance:
    """Becomes an instance of `base` when it receives its state, and is then matched again."""

    base: type

    def __getattr__(self, name: str) -> Any:
        """A pickle looks up the bound methods in the state, such as hooks, before it sets it."""
        if not inspect.isfunction(method := getattr(vars(self).get("base"), name)):
            raise AttributeError(name)
        return MethodType(method, self)

    def __setstate__(self, state: Any) -> None:
        instance: Any = self
        instance.__class__ = vars(self).pop("base")
        getattr(instance, "__setstate__", vars(self).update)(state)
        with contextlib.suppress(MismatchError):
            switch_class(instance)


def _new_patched(base: type) -> Any:
    instance = _PendingInstance()
    instance.base = base
    return instance


_new_patched.__module__ = "lanewise.torch._patch"  # the name in stored pickles

# With these, `torch.load(weights_only=True)` needs only `base` in the caller's allowlist.
torch.serialization.add_safe_globals([_new_patched, _PendingInstance])
