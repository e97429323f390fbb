"""Finds by trials the calls of `rope` that a function such as `apply_rotary_pos_emb` computes."""

import dataclasses
import dis
import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import lanewise as lw
from lanewise.torch import _trials
from lanewise.torch._support import is_cuda_autocast, is_supported
from lanewise.torch._trials import MismatchError, are_close, make_random, run_trial

# The pairing that is read, and the one that is written.
_PAIRINGS = (("half", "half"), ("interleaved", "interleaved"), ("interleaved", "half"))

# Which entries of a table are used: one per element, or one per pair in three arrangements.
_TABLE_FORMATS = ("per_element", "per_pair", "first_half", "alternating")

_HEAD_SIZE = 16


@functools.cache
def _make_rotation(dim: int, start: int, length: int, pairing: Any, output: Any) -> lw.Rotation:
    return lw.Rotation(dim, pairing, start=start, length=length, output=output)


@dataclasses.dataclass(eq=False)
class RopeFormula:
    pairing: str
    output: str
    table_format: str
    # (rank of x, rank of the tables) -> the axes of x that the tables lack
    broadcast_axes: dict[tuple[int, int], tuple[int, ...]] = dataclasses.field(default_factory=dict)
    partial_range: str | None = None  # what narrow tables rotate: "prefix" or "suffix"
    is_contiguous: bool = False  # otherwise a result has x's dimension order
    result_types: _trials.ResultTypes = dataclasses.field(default_factory=dict)
    depends_on_autocast: bool = False

    def run(self, xs: list[Any], cos: Any, sin: Any) -> Any:
        """The rotated `xs`, or None for a call that the trials did not cover."""
        first = xs[0]
        for x in xs:
            if not is_supported(x, cos, sin) or x.dtype != first.dtype or x.ndim != first.ndim:
                return None
        if cos is None or sin is None or cos.shape != sin.shape or cos.dtype != sin.dtype:
            return None
        dtype = self.result_types.get((first.dtype, cos.dtype))
        if dtype is None or (self.depends_on_autocast and is_cuda_autocast(first)):
            return None
        return self.compute(xs, cos, sin, dtype)

    def compute(self, xs: Any, cos: Tensor, sin: Tensor, dtype: Any = None) -> Any:
        axes = self.broadcast_axes.get((xs[0].ndim, cos.ndim))
        if axes is None:
            return None
        length = cos.shape[-1] * (2 if self.table_format == "per_pair" else 1)
        if length == 0 or length % 2:
            return None
        if self.table_format == "first_half":
            cos, sin = cos[..., : length // 2], sin[..., : length // 2]
        elif self.table_format == "alternating":
            cos, sin = cos[..., 0::2], sin[..., 1::2]
        for axis in axes:
            cos, sin = cos.unsqueeze(axis), sin.unsqueeze(axis)
        table_shape = cos.shape[:-1]
        for x in xs:
            shape = x.shape
            if shape[-1] < length or (shape[-1] > length and self.partial_range is None):
                return None
            for axis, size in enumerate(table_shape):
                if size != 1 and size != shape[axis]:
                    return None
        return tuple([self._rotate(x, cos, sin, length, dtype) for x in xs])

    def _rotate(self, x: Tensor, cos: Tensor, sin: Tensor, length: int, dtype: Any) -> Any:
        if self.is_contiguous:
            x = x.contiguous()
        dim, per_pair = x.shape[-1], self.table_format != "per_element"
        if dim == length and self.pairing == self.output:
            rotation: Any = self.pairing
        else:
            span = [dim, dim - length if self.partial_range == "suffix" else 0, length]
            if torch.compiler.is_compiling():  # constructing a Rotation would break the graph
                return torch.ops.lanewise.rope.default(
                    x, cos, sin, self.pairing, span, self.output, per_pair=per_pair, dtype=dtype
                )
            rotation = _make_rotation(*map(int, span), self.pairing, self.output)
        return lw.rope(x, cos, sin, rotation, per_pair=per_pair, dtype=dtype)


class RopeFunction:
    """A function's parameters by role, and its formula for each value of its options.

    The tables are two parameters named for cos and sin, or one that holds a (cos, sin) tuple or a
    complex tensor. The parameters before them are rotated. The others are options.
    """

    def __init__(self, function: Any, helpers: tuple[tuple[str, Any], ...]) -> None:
        definition = _get_definition(function)
        self.function = function
        self.helpers, self.namespace = helpers, definition.__globals__
        parameters = inspect.signature(definition).parameters
        self.names = list(parameters)
        tables = [name for part in ("cos", "sin") for name in self.names if part in name]
        self.table_names = tables or [name for name in self.names if "freq" in name][:1]
        if len(self.table_names) not in (1, 2):
            raise MismatchError("it has no parameters for cos and sin")
        self.x_names = self.names[: min(map(self.names.index, self.table_names))]
        options = [name for name in self.names[len(self.x_names) :] if name not in self.table_names]
        used_names = _list_used_names(definition.__code__)
        options = [name for name in options if name in used_names]
        self.defaults = {name: parameters[name].default for name in options}
        for name, default in self.defaults.items():
            if default is inspect.Parameter.empty:
                raise MismatchError(f"it has a further argument, `{name}`")

        self.formulas: dict[tuple[Any, ...], RopeFormula] = {}
        for is_complex in (False, True) if len(self.table_names) == 1 else (False,):
            self.is_complex = is_complex
            choices = [
                {value, 1, 2} if name.endswith("_dim") and "unbind" not in name else {value}
                for name, value in self.defaults.items()
            ]
            for values in itertools.product(*choices):
                run_original = functools.partial(self._run_original, values)
                if formula := _search_formula(run_original, len(self.x_names)):
                    self.formulas[values] = formula
            if self.formulas:
                return
        raise MismatchError("its results differ from RoPE's")

    def _run_original(self, option_values: tuple[Any, ...], *inputs: Tensor) -> Any:
        *xs, cos, sin = inputs
        tables: Any = (cos, sin)
        if len(self.table_names) == 1:
            tables = [torch.view_as_complex(torch.stack(tables, -1)) if self.is_complex else tables]
        names = *self.x_names, *self.table_names, *self.defaults
        return self.function(**dict(zip(names, (*xs, *tables, *option_values), strict=True)))

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Replaces `function(*args, **kwargs)`. The caller's global may have been rebound."""
        results = self._run(args, kwargs) if self._is_unchanged(function) else None
        if results is None:
            return function(*args, **kwargs)
        return results if len(self.x_names) > 1 else results[0]

    def call_local(self, *args: Any, **kwargs: Any) -> Any:
        """Replaces a call of a nested function, which nothing else can rebind."""
        return self.call(self.function, *args, **kwargs)

    def _is_unchanged(self, function: Any) -> bool:
        for name, helper in self.helpers:
            if self.namespace[name] is not helper:
                return False
        return function is self.function

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = dict(zip(self.names, args, strict=False))
        arguments.update(kwargs)
        options = tuple([arguments.get(name, value) for name, value in self.defaults.items()])
        for value in options:
            if value is not None and not isinstance(value, (int, float, str)):
                return None
        formula = self.formulas.get(options)
        tables: Any = [arguments.get(name) for name in self.table_names]
        if len(tables) == 1:
            tables = tables[0]
            if self.is_complex and type(tables) is Tensor and tables.is_complex():
                tables = tables.real, tables.imag
            elif self.is_complex or not isinstance(tables, (tuple, list)):
                return None
        if formula is None or len(tables) != 2:
            return None
        return formula.run([arguments.get(name) for name in self.x_names], *tables)


def _get_definition(function: Any) -> Any:
    """The plain function. The `kernels` package wraps those that transformers marks in a module."""
    if isinstance(function, nn.Module) and hasattr(function, "kernel_layer_name"):
        function = inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    if not inspect.isfunction(function := inspect.unwrap(function)):
        raise MismatchError("it is not a Python function")
    return function


def _list_used_names(code: Any) -> set[str]:
    values = [op.argval for op in dis.get_instructions(code) if "FAST" in op.opname]
    names = (name for value in values for name in (value if type(value) is tuple else [value]))
    return {*names, *code.co_cellvars}


def match_rope(function: Any) -> RopeFunction:
    """Raises MismatchError if `function` computes no RoPE formula."""
    return _match_cached(function, _trials.list_globals(_get_definition(function)))


@functools.cache
def _match_cached(function: Any, helpers: tuple[tuple[str, Any], ...]) -> RopeFunction:
    with _trials.isolate_trials():
        return RopeFunction(function, helpers)


# ---- Trials --------------------------------------------------------------------------------------


def _make_inputs(x_count: int, x_shape: Any, table_shape: Any, scale: float = 1.0) -> list[Tensor]:
    xs = [scale * make_random(x_shape, index) for index in range(x_count)]
    return [*xs, make_random(table_shape, 10), make_random(table_shape, 11)]


def _compare_values(formula: RopeFormula, inputs: list[Tensor], expected: Any) -> bool:
    actual = expected and formula.compute(inputs[:-2], *inputs[-2:])
    return bool(actual and are_close(actual, expected))


def _search_formula(original: Callable[..., Any], x_count: int) -> RopeFormula | None:
    """Searches with equal leading sizes, so that the values alone identify the broadcast axes."""
    candidates = [RopeFormula(*p, table) for table in _TABLE_FORMATS for p in _PAIRINGS]
    for x_rank, table_rank in (4, 3), (4, 2), (4, 4), (3, 2), (3, 3):
        for width in _HEAD_SIZE, _HEAD_SIZE // 2:
            x_shape, table_shape = (2,) * (x_rank - 1), (2,) * (table_rank - 1)
            inputs = _make_inputs(x_count, (*x_shape, _HEAD_SIZE), (*table_shape, width))
            expected = run_trial(original, inputs)
            axis_choices = itertools.combinations(range(x_rank - 1), x_rank - table_rank)
            for axes, formula in itertools.product(axis_choices, candidates if expected else ()):
                trial = dataclasses.replace(formula, broadcast_axes={(x_rank, table_rank): axes})
                if _compare_values(trial, inputs, expected):
                    formula.broadcast_axes |= trial.broadcast_axes
                    candidates = [formula]
                    break
    if len(candidates) > 1:
        return None
    _complete_formula(candidates[0], original, x_count)
    return candidates[0]


def _complete_formula(formula: RopeFormula, original: Callable[..., Any], x_count: int) -> None:
    """Checks other sizes, magnitudes and gradients, and finds the range, types and layout."""
    elements_per_entry = 2 if formula.table_format == "per_pair" else 1

    def make_inputs(ranks: tuple[int, int], dim: int, length: int, **options: Any) -> list[Tensor]:
        sizes = (2, 3, 5)[: ranks[0] - 1]
        kept = [
            size for axis, size in enumerate(sizes) if axis not in formula.broadcast_axes[ranks]
        ]
        kept = [1] * len(kept) if options.pop("broadcast", False) else kept
        return _make_inputs(
            x_count, (*sizes, dim), (*kept, length // elements_per_entry), **options
        )

    def run_formula(*inputs: Tensor) -> Any:
        return formula.compute(inputs[:-2], *inputs[-2:])

    for ranks in list(formula.broadcast_axes):
        for dim, options in (128, {"scale": 1e4}), (24, {"scale": 1e-4, "broadcast": True}):
            inputs = make_inputs(ranks, dim, dim, **options)
            expected = run_trial(original, inputs)
            if expected is None and dim == 128:
                del formula.broadcast_axes[ranks]
                break
            if expected and not _compare_values(formula, inputs, expected):
                raise MismatchError("its results depend on the shapes or magnitudes of its inputs")
    if not formula.broadcast_axes:
        raise MismatchError("it accepts only some shapes")

    ranks = next(iter(formula.broadcast_axes))
    narrow_inputs = [make_inputs(ranks, 40, length) for length in (12, 20)]  # half is often special
    trials = [(inputs, run_trial(original, inputs)) for inputs in narrow_inputs]
    for formula.partial_range in "prefix", "suffix", None:
        if all(_compare_values(formula, *trial) for trial in trials):
            break

    inputs = make_inputs(ranks, _HEAD_SIZE, _HEAD_SIZE)
    _trials.check_gradients(run_formula, original, inputs)
    formula.result_types, formula.depends_on_autocast = _trials.find_result_types(
        run_formula, original, inputs, x_count
    )
    inputs[:-2] = [x.transpose(-2, -3).contiguous().transpose(-2, -3) for x in inputs[:-2]]
    formula.is_contiguous = any(y.is_contiguous() for y in run_trial(original, inputs) or ())
