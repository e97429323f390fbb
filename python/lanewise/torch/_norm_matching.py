"""Finds by trials the call of `layer_norm` or `rms_norm` that a module's forward computes."""

import dataclasses
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

import lanewise as lw
from lanewise.torch import _trials
from lanewise.torch._support import is_cuda_autocast, is_supported
from lanewise.torch._trials import MismatchError, are_close, make_random, run_trial

_CONSTANT_TYPES = (type(None), bool, int, float, str, tuple, torch.Size, torch.dtype)
_LITERAL_EPS_VALUES = (1e-5, 1e-6, 1e-8, 1e-12, 0.0)
_INPUT_SCALES = (1.0, 1e-3, 1e-6, 1e4, 1e-14)  # the small ones expose eps
_MODULE_INTERNALS = frozenset(vars(nn.Module()))


@dataclasses.dataclass(eq=False)
class NormFormula:
    """`weight`, `bias` and a str `eps` name attributes of the module, which each call reads."""

    is_centered: bool
    weight: str | None
    bias: str | None
    weight_offset: float
    eps: str | float
    is_channels_first: bool
    axis_count: int
    shape: tuple[int, ...]  # of x's trailing axes or its channels; empty if any size is allowed
    ranks: tuple[int, ...] = ()
    is_contiguous: bool = False  # otherwise the result has x's dimension order
    is_channels_first_contiguous: bool = False  # in x's own axes, rather than with channels last
    result_types: _trials.ResultTypes = dataclasses.field(default_factory=dict)
    depends_on_autocast: bool = False
    min_eps: float = 0.0  # below which the module may substitute another
    guards: tuple[tuple[str, Any], ...] = ()  # the other attributes that the trials read
    global_guards: tuple[tuple[dict[str, Any], str, Any], ...] = ()  # (namespace, name, value)

    def check_guards(self, module: nn.Module) -> bool:
        for name, value in self.guards:
            actual = getattr(module, name, None)
            if type(actual) is not type(value) or actual != value:
                return False
        for namespace, name, value in self.global_guards:
            if namespace[name] is not value:
                return False
        if isinstance(self.eps, str):
            eps = getattr(module, self.eps)
            return isinstance(eps, float) and eps >= self.min_eps
        return True

    def run(self, module: nn.Module, x: Any) -> Tensor | None:
        """The module's result, or None for a call that the trials did not cover."""
        weight = getattr(module, self.weight) if self.weight else None
        bias = getattr(module, self.bias) if self.bias else None
        if not is_supported(x, weight, bias) or x.ndim not in self.ranks:
            return None
        if (self.weight and weight is None) or not self.check_guards(module):
            return None
        if weight is not None and bias is not None and bias.dtype != weight.dtype:
            return None
        if self.shape:
            shape = x.shape[1:2] if self.is_channels_first else x.shape[-len(self.shape) :]
            if shape != self.shape:
                return None
        dtype = self.result_types.get((x.dtype, x.dtype if weight is None else weight.dtype))
        if dtype is None or (self.depends_on_autocast and is_cuda_autocast(x)):
            return None
        return self.compute(module, x, weight, bias, dtype)

    def compute(self, module: Any, x: Tensor, weight: Any, bias: Any, dtype: Any = None) -> Tensor:
        if self.is_channels_first:
            x = (x.contiguous() if self.is_channels_first_contiguous else x).movedim(1, -1)
        if self.is_contiguous:
            x = x.contiguous()
        if weight is not None and weight.ndim != self.axis_count:
            shape = (1,) * (x.ndim - len(self.shape)) + self.shape
            weight, bias = weight.reshape(shape), None if bias is None else bias.reshape(shape)
        axis = -1 if self.axis_count == 1 else tuple(range(-self.axis_count, 0))
        eps = getattr(module, self.eps) if isinstance(self.eps, str) else self.eps
        offset = self.weight_offset
        if self.is_centered:
            y = lw.layer_norm(
                x, weight, bias, axis=axis, eps=eps, weight_offset=offset, dtype=dtype
            )
        else:
            y = lw.rms_norm(x, weight, axis=axis, eps=eps, weight_offset=offset, dtype=dtype)
        return y.movedim(-1, 1) if self.is_channels_first else y


class _Probe:
    """Runs a module's forward on a replica with trial parameters, and logs the attributes read."""

    def __init__(self, module: nn.Module, cls: Any, parameter_names: list[str]) -> None:
        self.parameter_names = parameter_names
        self.attributes_read: dict[str, Any] = {}
        self.methods_read = {cls.forward: None}
        state = {k: v for k, v in vars(module).items() if k not in _MODULE_INTERNALS}
        state |= {name: None for name, value in module._parameters.items() if value is None}
        state |= module._buffers

        def get_attribute(replica: Any, name: str) -> Any:
            if name not in _MODULE_INTERNALS and name not in parameter_names:
                value = state[name] if name in state else inspect.getattr_static(cls, name, None)
                if type(value) in _CONSTANT_TYPES:  # None also stands for a missing attribute
                    self.attributes_read[name] = value
                elif name in state or not hasattr(value, "__get__"):
                    raise MismatchError(f"it reads `{name}`, a {type(value).__name__}")
                elif inspect.isfunction(value):
                    self.methods_read[value] = None
            return object.__getattribute__(replica, name)

        def set_attribute(replica: Any, name: str, value: Any) -> None:
            raise MismatchError(f"it assigns `{name}`")

        members = {"__getattribute__": get_attribute, "__setattr__": set_attribute}
        self.replica: Any = object.__new__(type(cls)(cls.__name__, (cls,), members))
        vars(self.replica).update(vars(nn.Module()) | state)
        self.forward = cls.forward

    def run_original(self, x: Tensor, *parameters: Tensor) -> Any:
        vars(self.replica).update(zip(self.parameter_names, parameters, strict=True))
        y = self.forward(self.replica, x)
        if isinstance(y, tuple):
            raise MismatchError("it returns a tuple")
        return y

    def bind_formula(self, formula: NormFormula) -> Any:
        def run_formula(x: Tensor, *parameters: Tensor) -> Tensor:
            values: dict[Any, Tensor] = dict(zip(self.parameter_names, parameters, strict=True))
            return formula.compute(
                self.replica, x, *map(values.get, (formula.weight, formula.bias))
            )

        return run_formula


_formula_cache: dict[Any, list[NormFormula]] = {}


def match_norm(module: nn.Module, cls: Any) -> NormFormula:
    """The formula that `cls.forward` computes for `module`. Raises MismatchError if none."""
    arguments = list(inspect.signature(cls.forward).parameters)[1:]
    if len(arguments) > 1:
        raise MismatchError(f"its forward has a second argument, `{arguments[1]}`")
    if set(module._modules) - {"parametrizations"}:
        raise MismatchError("it has submodules, which are matched separately")
    names = [name for name, value in module._parameters.items() if value is not None]
    names += list(module._modules.get("parametrizations") or ())
    shapes = {tuple(getattr(module, name).shape) for name in names}
    if len(names) > 2 or len(shapes) > 1 or () in shapes:
        raise MismatchError("its parameters are not a weight and a bias of one shape")

    methods = [f for base in cls.__mro__ for f in vars(base).values() if inspect.isfunction(f)]
    attributes = (name for name in vars(module) if name not in ("forward", "_old_forward"))
    cached = _formula_cache.setdefault((cls, *methods, *names, *shapes, *attributes), [])
    for formula in cached:
        if formula.check_guards(module):
            return formula
    with _trials.isolate_trials():
        cached.append(_search_formula(_Probe(module, cls, names), shapes.pop() if shapes else ()))
    return cached[-1]


def _list_candidates(probe: _Probe, weight_shape: tuple[int, ...]) -> Iterator[NormFormula]:
    state = vars(probe.replica)
    shape = weight_shape or state.get("normalized_shape") or ()
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    layouts = [(False, count, shape) for count in sorted({1, len(shape) or 1})]
    if len(channels := tuple(size for size in shape if size > 1)) <= 1:
        layouts.append((True, 1, channels))
    eps_names = [name for name, value in state.items() if "eps" in name and type(value) is float]
    for layout, names, is_centered, offset, eps in itertools.product(
        layouts,
        itertools.permutations(probe.parameter_names),
        (False, True),
        (0.0, 1.0) if weight_shape else (0.0,),
        eps_names or _LITERAL_EPS_VALUES,
    ):
        weight, bias = (*names, None, None)[:2]
        if is_centered or bias is None:
            yield NormFormula(is_centered, weight, bias, offset, eps, *layout)


def _make_input(formula: NormFormula, rank: int, size_factor: int = 1) -> Tensor:
    shape = formula.shape or (24 * rank * size_factor,)
    x = make_random((2, 3, 5, 2)[: rank - len(shape)] + shape, rank) + 0.5
    return x.movedim(-1, 1).contiguous() if formula.is_channels_first else x


def _compare_values(probe: _Probe, formula: NormFormula, parameters: list[Tensor]) -> bool:
    """Also sets `formula.ranks` to the ranks of x that the module accepts."""
    min_rank = 3 if formula.is_channels_first else max(len(formula.shape), 1)
    for rank in range(min_rank, 6):
        for scale in _INPUT_SCALES:
            x = _make_input(formula, rank, 2 if scale > 1 else 1)  # a second size exposes groups
            expected = run_trial(probe.run_original, [x * scale, *parameters])
            if expected is None and scale == 1:
                break
            actual = probe.bind_formula(formula)(x * scale, *parameters)
            if expected is None or not are_close([actual], expected):
                return False
        else:
            formula.ranks += (rank,)
    return bool(formula.ranks)


def _search_formula(probe: _Probe, weight_shape: tuple[int, ...]) -> NormFormula:
    parameters = [make_random(weight_shape, 10 + i) for i in range(len(probe.parameter_names))]
    state = vars(probe.replica)
    for formula in _list_candidates(probe, weight_shape):
        if _compare_values(probe, formula, parameters):
            break
    else:
        raise MismatchError("its results differ from LayerNorm's and RMSNorm's")

    state["training"] = False
    for is_grad_enabled in True, False:
        with torch.set_grad_enabled(is_grad_enabled):
            if not _compare_values(probe, dataclasses.replace(formula, ranks=()), parameters):
                raise MismatchError("its results depend on `training` or on the grad mode")
    unguarded = set()
    if isinstance(formula.eps, str):
        eps = state[formula.eps]
        for state[formula.eps] in 0.25, 0.0:
            if _compare_values(probe, dataclasses.replace(formula, ranks=()), parameters):
                unguarded.add(formula.eps)
            else:
                formula.min_eps = eps
                break
        state[formula.eps] = eps

    x = _make_input(formula, formula.ranks[-1])
    run_formula, inputs = probe.bind_formula(formula), [x, *parameters]
    for state["training"] in (True, False):
        _trials.check_gradients(run_formula, probe.run_original, inputs)
    formula.result_types, formula.depends_on_autocast = _trials.find_result_types(
        run_formula,
        probe.run_original,
        inputs,
        1,
        (1.0, 2**-9),  # eps may depend on the type
    )
    with torch.autocast("cpu"):
        results = run_trial(probe.run_original, inputs)
    if not results or results[0].dtype != formula.result_types.get((x.dtype, x.dtype)):
        raise MismatchError("its result type depends on autocast")
    transposed = x.transpose(0, -1).contiguous().transpose(0, -1)
    for y in run_trial(probe.run_original, [transposed, *parameters]) or ():
        formula.is_contiguous = (
            y.movedim(1, -1) if formula.is_channels_first else y
        ).is_contiguous()
        formula.is_channels_first_contiguous = y.is_contiguous() and not formula.is_contiguous
    formula.guards = tuple(
        item for item in probe.attributes_read.items() if item[0] not in unguarded
    )
    formula.global_guards = tuple(
        (method.__globals__, *item)
        for method in map(inspect.unwrap, probe.methods_read)
        for item in _trials.list_globals(method)
    )
    return formula
