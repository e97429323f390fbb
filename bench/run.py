"""Runs reference cases, checks them against f64, and times them beside a copy and plain NumPy.

With a GPU and a build for it, the same cases run there too.
"""

import argparse
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

import lanewise as lw

from . import definition
from .arena import Arena
from .case import Array, Case
from .check import Check
from .contenders import Way, copy, lanewise
from .device import run_on_device
from .native import libc
from .problem import Problem, fill, footprint
from .report import console, duration, table, verdict
from .sets.listed import REFERENCE_SETS, reference
from .timing import median_time

SCRATCH_PER_THREAD = 2 << 20
NUMPY_PART = 2**22  # elements; NumPy's temporaries for the largest cases would not fit in memory
DURATION = 0.02


def _resident(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) << 10


def peak_growth(way: Way) -> int:
    """How many bytes more than before were resident at some point of one call."""
    libc.malloc_trim(0)  # or the call could hide in memory that was freed earlier
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _resident("VmRSS")
    way.call()
    return max(_resident("VmHWM") - before, 0)


def fastest(ways: Iterable[Way]) -> float:
    return min(median_time(way, DURATION) for way in ways)


def numpy_time(problem: Problem) -> float:
    part = problem.part(NUMPY_PART)
    formula = definition.formula(part, np.float32)
    way = Way("NumPy", lambda: np.copyto(part.outputs[0], formula()[0], casting="unsafe"))
    return fastest([way]) * problem.x.size / part.x.size


def run(case: Case, memory: Array, threads: int) -> tuple[bool, list[object]]:
    problem = fill(case, memory)
    check, (out,) = Check(problem, sample_size=2**18), problem.outputs
    (way,) = lanewise.ways(problem, threads)

    # All bits set is NaN in every type, so an element that is never written shows.
    bits = out.view(f"u{out.itemsize}")
    unwritten = np.iinfo(bits.dtype).max
    bits[...] = unwritten
    extra = peak_growth(way)
    error = check.share_of_contract()
    good = error <= 1 and bits.max() < unwritten and extra <= threads * SCRATCH_PER_THREAD

    ours = min(fastest([way]) for _ in range(2))
    limit, plain = fastest(copy.ways(problem, threads)), numpy_time(problem)
    times = [duration(ours), duration(limit), duration(plain), ours / limit, f"{plain / ours:.0f}"]
    return good, [case.name, *times, error, f"{extra >> 10} KiB", verdict(good)]


def run_on_gpu(case: Case, memory: Array) -> tuple[bool, list[object]]:
    problem = fill(case, memory)
    seconds, error = run_on_device(problem, Check(problem, sample_size=2**18), "cuda")
    byte_count = sum(array.nbytes for array in (*problem.inputs.values(), *problem.outputs))
    bandwidth = f"{byte_count / seconds / 1e9:.0f}"
    return error <= 1, [case.name, duration(seconds), bandwidth, error, verdict(error <= 1)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.run", description=__doc__)
    parser.add_argument("--full", action="store_true", help="every case, not one of each set")
    full = parser.parse_args().full
    cases = list(reference()) if full else [next(cases()) for cases in REFERENCE_SETS]

    info = lw.info()
    memory, _ = Arena.create(max(map(footprint, cases))).map()
    progress = tqdm(cases, unit="case", leave=False, disable=None)
    passed, rows = zip(*(run(case, memory, info["threads"]) for case in progress), strict=True)

    title = f"Lanewise {info['version']}, {info['isa']}, {info['threads']} threads"
    headers = "case|Lanewise|copy|NumPy|copies|over NumPy|error/bound|extra memory|right"
    console().print(table(title, headers, rows))
    if "cuda" in info["devices"]:
        gpu_passed, rows = zip(*(run_on_gpu(case, memory) for case in cases), strict=True)
        passed += gpu_passed
        console().print(table("On the GPU", "case|Lanewise|GB/s|error/bound|right", rows))
    console().print(
        "Errors are those of sampled rows, against the definition in f64.",
        "NumPy computes in f32, and is very slow to round a long row's tiny results to f16.",
        f"Past {NUMPY_PART} elements, its time is scaled from that many.",
        f"{sum(passed)} passed, {len(passed) - sum(passed)} failed",
        sep="\n",
    )
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
