"""The time of a call on the GPU and on the host."""

import functools
import math
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .kernel import Call, to_tuple

ROUND_COUNT = 5
# A replay moves 20 times the size of L2, which also hides the cost of launching the graph.
L2_SIZES_PER_REPLAY = 20
MAX_SET_COUNT = 128


@dataclass
class Timing:
    microseconds: float
    last_result: Any
    is_captured: bool


@functools.cache
def _get_l2_size(device: str) -> int:
    return 0 if device == "cpu" else torch.cuda.get_device_properties(device).L2_cache_size


@functools.cache
def _get_flush_buffer() -> torch.Tensor:
    """Writing it evicts L2, and takes long enough for the host to queue the next replay."""
    return torch.empty(2 * _get_l2_size("cuda"), dtype=torch.int32, device="cuda")


def count_operand_sets(byte_count: int, device: str) -> int:
    """MAX_SET_COUNT sets of a tiny case would fit in L2, so each replay also follows a flush."""
    set_count = math.ceil(L2_SIZES_PER_REPLAY * _get_l2_size(device) / byte_count)
    return min(max(set_count, 2), MAX_SET_COUNT)


def synchronize(device: str) -> None:
    torch.get_device_module(device).synchronize()


def time_rounds(run: Callable[[], object], device: str, round_count: int = ROUND_COUNT) -> float:
    """The median time of `run` in microseconds, after one round of warm-up."""
    if device == "cpu":
        return time_on_host(run, device, call_count=1, round_count=1)
    flush_buffer = _get_flush_buffer()
    events = []
    for _ in range(1 + round_count):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush_buffer.zero_()
        start.record()
        run()
        end.record()
        events.append((start, end))
    torch.cuda.synchronize()
    return 1e3 * statistics.median(start.elapsed_time(end) for start, end in events[1:])


def _is_capturable(call: Call) -> bool:
    """A call that synchronises would invalidate a capture, from which PyTorch may not recover."""
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        except RuntimeError as error:
            if "synchronizing CUDA operation" not in str(error):
                raise
            return False
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return True


def time_on_device(calls: list[Call], device: str, round_count: int = ROUND_COUNT) -> Timing:
    """The time of one of `calls`, which each have their own operands and outputs.

    The last result is filled with NaN between capture and replay, so that a check of it checks
    what was timed.
    """
    results: list[Any] = []

    def run_calls() -> None:
        results.clear()
        results.extend(call() for call in calls)

    run: Callable[[], object] = run_calls
    calls[0]()
    is_captured = device != "cpu" and _is_capturable(calls[0])
    if is_captured:
        # The pools of earlier graphs stay reserved, and cannot be freed during a capture.
        if torch.cuda.memory_reserved() > torch.cuda.get_device_properties(device).total_memory / 3:
            torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()  # torch.cuda.graph would synchronise and empty the cache each time
        try:
            run_calls()
        finally:
            graph.capture_end()
        for output in to_tuple(results[-1]):
            output.detach().fill_(math.nan if output.is_floating_point() else 0)
        run = graph.replay
    microseconds = time_rounds(run, device, round_count) / len(calls)
    return Timing(microseconds, results[-1], is_captured)


def time_on_host(call: Call, device: str, call_count: int = 40, round_count: int = 8) -> float:
    """The microseconds until an eager call returns. So few calls do not fill the launch queue."""
    seconds = []
    for _ in range(round_count):
        synchronize(device)
        start = time.perf_counter()
        for _ in range(call_count):
            call()
        seconds.append(time.perf_counter() - start)
    return 1e6 * min(seconds) / call_count


@functools.cache
def time_copy(byte_count: int, device: str) -> float:
    """The faster of cudaMemcpyAsync and an elementwise kernel, which move byte_count in all."""
    length = math.ceil(byte_count / 8)
    pairs = [
        (torch.randn(length, device=device), torch.empty(length, device=device))
        for _ in range(count_operand_sets(byte_count, device))
    ]
    copies: list[Call] = [partial(target.copy_, source) for source, target in pairs]
    negations: list[Call] = [partial(torch.neg, source, out=target) for source, target in pairs]
    return min(time_on_device(calls, device).microseconds for calls in (copies, negations))
