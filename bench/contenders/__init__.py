"""Each module here is one contender.

It has `version()`, and `ways(problem, threads)`, which prepares each way that it knows to do the
work, or none. The fastest way that gives the right result stands for the contender.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..case import Array
from ..problem import Problem


@dataclass(frozen=True)
class Way:
    name: str
    call: Callable[[], Any]
    # For a call that returns its results: puts them in the problem's outputs, to be checked.
    store: Callable[[Any], None] = lambda _: None
    calls: int = 1  # how many times `call` does the work


def written_out(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
    """Like `partial`, which unpacks a dictionary in each call and so can double a short one."""
    values = {f"_{i}": value for i, value in enumerate(args)}
    text = ", ".join([*values, *(f"{name}={name}" for name in kwargs)])
    call: Callable[[], Any] = eval(f"lambda: _f({text})", {"_f": function, **values, **kwargs})
    return call


def storing(
    outputs: Sequence[Array], convert: Callable[[Any], Array] = np.asarray
) -> Callable[[Any], None]:
    def store(results: Any) -> None:
        results = results if isinstance(results, tuple) else (results,)
        for out, result in zip(outputs, results, strict=False):
            out[...] = convert(result).reshape(out.shape)

    return store


def on_dense_x(problem: Problem, ways: Callable[[Problem], Iterable[Way]]) -> Iterable[Way]:
    """For a peer that has no fast path for a view: gathers x first, as its users must."""
    if problem.x.flags.c_contiguous:
        return ways(problem)
    gathered = problem.x.copy()

    def gathering(way: Way) -> Way:
        def call() -> Any:
            np.copyto(gathered, problem.x)
            return way.call()

        return replace(way, call=call)

    return map(gathering, ways(replace(problem, inputs=problem.inputs | {"x": gathered})))
