"""The tasks of a worker process: compile, check and time one implementation of one case."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import llama, timing
from .cases import LLAMA, Case
from .check import PEER_TOLERANCE, TOLERANCES, find_mismatch
from .definitions import define_operator
from .implementations import get_kernel
from .kernel import Call, Kernel, bind_function, to_tuple
from .operands import Operands, count_bytes, make_operands

# gpu_us, and any of host_us, is_captured, mismatch and failure. report.Record adds the names.
Measurement = dict[str, Any]


@dataclass
class Problem:
    case: Case
    device: str
    operands: Operands
    byte_count: int

    @functools.cached_property
    def reference(self) -> tuple[Tensor, ...]:
        dtype = torch.float64 if self.case.dtype == "f32" else torch.float32
        operands = self.operands.map(lambda t: t.to(dtype) if t.is_floating_point() else t)
        return to_tuple(bind_function(self.case, define_operator(self.case, dtype), operands)())

    def bind_operand_sets(self, kernel: Kernel) -> list[Call]:
        set_count = timing.count_operand_sets(self.byte_count, self.device)
        return [kernel.bind(self.operands.clone()) for _ in range(set_count)]

    def find_mismatch(self, outputs: tuple[Tensor, ...], implementation: str) -> str | None:
        is_lanewise = implementation == "lanewise"
        tolerance = TOLERANCES[self.case.dtype] if is_lanewise else PEER_TOLERANCE
        return find_mismatch(outputs, self.reference, tolerance, elementwise=is_lanewise)


@functools.lru_cache(1)
def get_problem(case: Case, device: str) -> Problem:
    operands = make_operands(case, device)
    return Problem(case, device, operands, count_bytes(case, operands))


def describe_device(device: str) -> str:
    name = "the CPU" if device == "cpu" else torch.cuda.get_device_name()
    return f"PyTorch {torch.__version__} on {name}"


def release_memory(device: str) -> None:
    get_problem.cache_clear()
    if device != "cpu":
        torch.cuda.empty_cache()


def compile_case(device: str, case: Case, implementations: list[str]) -> None:
    for implementation in implementations:
        with contextlib.suppress(Exception):  # measure_case repeats the failure and reports it
            if case.op == LLAMA:
                llama.measure_step(device, case, implementation)
            elif implementation != "eager" and (kernel := get_kernel(case, implementation)):
                kernel.bind(make_operands(case, device))()
    timing.synchronize(device)
    release_memory(device)


def measure_case(device: str, case: Case, implementation: str) -> Measurement | None:
    """None if the implementation lacks the case."""
    if case.op == LLAMA:
        return llama.measure_step(device, case, implementation)
    if implementation == "copy":
        return {"gpu_us": timing.time_copy(get_problem(case, device).byte_count, device)}
    kernel = get_kernel(case, implementation)
    if kernel is None:
        return None

    problem = get_problem(case, device)
    calls = problem.bind_operand_sets(kernel)
    if kernel.may_overwrite_inputs:
        mismatch = problem.find_mismatch(kernel.get_outputs(calls[0]()), implementation)
    result = timing.time_on_device(calls, device)
    if not kernel.may_overwrite_inputs:
        mismatch = problem.find_mismatch(kernel.get_outputs(result.last_result), implementation)
    return {
        "gpu_us": result.microseconds,
        "host_us": timing.time_on_host(calls[0], device) if case.group == "decode" else None,
        "is_captured": result.is_captured,
        "mismatch": mismatch,
    }
