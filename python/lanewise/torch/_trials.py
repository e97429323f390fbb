"""Runs another package's code on small CPU tensors, to compare it with a Lanewise formula."""

import contextlib
import inspect
import itertools
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from lanewise.torch._tensors import FLOAT_TYPES

ResultTypes = dict[tuple[torch.dtype, torch.dtype], torch.dtype]


class MismatchError(Exception):
    """The code is not one of Lanewise's formulas. The message is the reason in `Patch.left`."""


# CUDA autocast runs these in f32.
_AUTOCAST_OPERATIONS = "pow square rsqrt reciprocal sum norm layer_norm rms_norm group_norm"

# No finite set of inputs exposes every threshold, so a trial rejects all other operations: clamps,
# comparisons, reads of values, random numbers, collectives, detach.
_ALLOWED_OPERATIONS = frozenset(
    f"""{_AUTOCAST_OPERATIONS} add radd sub rsub mul rmul div truediv rdiv rtruediv neg iadd isub
    imul itruediv idiv sqrt mean var std var_mean vector_norm linalg_vector_norm addcmul to type
    type_as float double half bfloat16 contiguous clone view view_as reshape flatten unflatten
    squeeze unsqueeze expand expand_as permute transpose movedim getitem setitem narrow chunk split
    unbind cat concat stack flip roll repeat repeat_interleave view_as_complex view_as_real real
    imag empty_like ones_like zeros_like size dim ndim shape numel len dtype device
    is_floating_point is_complex is_contiguous promote_types""".split()
)


class _OperationFilter(TorchFunctionMode):  # type: ignore[misc]
    """Raises MismatchError before an operation outside _ALLOWED_OPERATIONS runs."""

    depends_on_autocast = False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_property = function.__name__ == "__get__"
        name = (function.__self__ if is_property else function).__name__.strip("_")
        if name not in _ALLOWED_OPERATIONS:
            raise MismatchError(f"it uses `{name}`")
        if name in _AUTOCAST_OPERATIONS.split():
            self.depends_on_autocast |= any(getattr(a, "itemsize", 0) == 2 for a in args)
        return function(*args, **kwargs or {})


@contextlib.contextmanager
def isolate_trials() -> Iterator[None]:
    """Suspends the caller's grad mode, autocast, default device, dispatch modes and warnings."""
    with (
        warnings.catch_warnings(action="ignore"),
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
    ):
        yield


def list_globals(function: Any) -> tuple[tuple[str, Any], ...]:
    """The global functions and constants that `function` names. A match holds until one changes."""
    values = ((name, function.__globals__.get(name)) for name in function.__code__.co_names)
    return tuple(
        (name, value)
        for name, value in values
        if inspect.isfunction(value) or isinstance(value, (int, float, str))
    )


def make_random(shape: Sequence[int], seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(tuple(shape), generator=generator, dtype=torch.float32)


def run_trial(
    function: Callable[..., Any], inputs: Sequence[Tensor], mode: _OperationFilter | None = None
) -> tuple[Tensor, ...] | None:
    """The results of `function(*inputs)`, or None if it raises for these inputs."""
    copies, random_state = [tensor.clone() for tensor in inputs], random.getstate()
    try:
        with mode or _OperationFilter():
            results = function(*copies)
    except MismatchError:
        raise
    except Exception:
        return None
    finally:
        if random.getstate() != random_state:
            random.setstate(random_state)
            raise MismatchError("it uses Python's `random`")
    if any(tensor._version for tensor in copies):
        raise MismatchError("it modifies an input in place")
    results = results if type(results) is tuple else (results,)
    if not all(type(result) is Tensor for result in results):
        raise MismatchError("it returns a value that is not a tensor")
    return tuple(results)


def are_close(
    actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = 2e-5
) -> bool:
    """`tolerance` is relative to the largest magnitude in each expected tensor."""
    return len(actual) == len(expected) and all(
        a.shape == e.shape and bool((a - e).abs().max() <= tolerance * e.abs().max())
        for a, e in zip(actual, expected, strict=True)
    )


def check_gradients(
    formula: Callable[..., Any], original: Callable[..., Any], inputs: Sequence[Tensor]
) -> None:
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]

    def compute_gradients(results: Any) -> Any:
        results = results if isinstance(results, tuple) else (results,)
        loss: Any = sum((y * make_random(y.shape, 99 + i)).sum() for i, y in enumerate(results))
        if not loss.requires_grad:
            raise MismatchError("its result has no gradient")
        return torch.autograd.grad(loss, leaves, materialize_grads=True)

    actual, expected = (compute_gradients(function(*leaves)) for function in (formula, original))
    if not are_close(actual, expected, 1e-3):
        raise MismatchError("its gradients differ from the formula's")


def find_result_types(
    formula: Callable[..., Any],
    original: Callable[..., Any],
    inputs: Sequence[Tensor],
    x_count: int,
    x_scales: Sequence[float] = (1.0,),
) -> tuple[ResultTypes, bool]:
    """Maps (type of the first `x_count` inputs, type of the others) to the result's type.

    It omits the pairs for which `original` raises or computes something else at any of
    `x_scales`. The flag says whether CUDA autocast could change an entry.
    """
    result_types: ResultTypes = {}
    mode = _OperationFilter()
    for pair in itertools.product(FLOAT_TYPES, repeat=2):
        rounded = [tensor.to(pair[index >= x_count]) for index, tensor in enumerate(inputs)]
        for scale in x_scales:
            scaled = [x * scale for x in rounded[:x_count]] + rounded[x_count:]
            results = run_trial(original, scaled, mode) or ()
            if len({y.dtype for y in results}) != 1 or results[0].dtype not in FLOAT_TYPES:
                break
            expected = formula(*(tensor.float() for tensor in scaled))
            expected = expected if isinstance(expected, tuple) else (expected,)
            if not are_close(results, expected, 0.05):
                break
        else:
            result_types[pair] = results[0].dtype
    return result_types, mode.depends_on_autocast
