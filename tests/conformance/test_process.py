"""What a call may do to the process around it: its memory, its threads and its children."""

import copy
import itertools
import multiprocessing
import os
import re
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

from .bounds import assert_same_bits
from .checks import NORMS, ROW_OPERATORS, SOFTMAXES, STATISTICS, check, run_rows
from .devices import optional
from .floats import F16, F32
from .gradient_checks import FROM_OUTPUT, usual_call
from .gradient_checks import run_rows as run_backward
from .layouts import REGIMES
from .rows import normal, tables, usual_options

SCRATCH_PER_THREAD = 2 << 20
SMALL_STACK = 32 << 10


def calls(device, rng):
    """Of several sizes, so that they need different scratch, and most of them threads."""
    x, cos, sin = normal(rng, (4, 300, 64), F32), *tables(rng, (1, 300, 64), F32).values()
    rotation = lw.Rotation(64, blocks=(40, 24))
    return [
        lambda: device.softmax(x),
        lambda: device.softmax(x[0, :3]),
        lambda: device.log_softmax(x, None),
        lambda: device.layer_norm(x, axis=1),
        lambda: device.rms_norm(x[..., ::2]),
        lambda: device.rope(x, cos, sin, rotation),
    ]


@pytest.mark.parametrize("operator", [*SOFTMAXES, *NORMS, "rope"])
def test_column_slices_of_one_buffer(device, rng, operator):
    options = tables(rng, (1, 40), F32) if operator == "rope" else {}
    buffer = normal(rng, (19, 80), F32)
    for x, out in np.split(buffer, 2, axis=1), (buffer[:, ::2], buffer[:, 1::2]):
        before = x.copy()
        with optional:
            check(device, operator, x, out=out, **options)
        assert_same_bits(x, before)


def test_many_calling_threads(device, rng):
    work = calls(device, rng)
    expected = [call() for call in work]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: call(), work * 12))
    for result, wanted in zip(results, expected * 12, strict=True):
        assert_same_bits(result, wanted)


@pytest.mark.skipif(
    "UNDER_QEMU" in os.environ,
    reason="qemu-user fails its own assertion when a threaded program's child starts a thread",
)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.host_only
def test_a_forked_child_and_its_parent_both_go_on(device, rng):
    work = calls(device, rng)

    def results():
        return [call().tobytes() for call in work]

    expected = results()
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(60)  # ends a child that hangs
            status = int(results() != expected)
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert results() == expected


@pytest.mark.skipif(
    os.sysconf("SC_THREAD_STACK_MIN") > SMALL_STACK or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="this C library or sanitizer needs a larger stack",
)
@pytest.mark.host_only
def test_every_operator_on_the_smallest_stack(device, rng):
    """Only the calls run on that stack. An overflow ends the process."""

    class OnSmallStack(type(device)):
        def call(self, function, *arguments, **options):
            previous = threading.stack_size(SMALL_STACK)
            try:
                with ThreadPoolExecutor(1) as pool:
                    return pool.submit(function, *arguments, **options).result()
            finally:
                threading.stack_size(previous)

    def compute_results(device, rng):
        results = [call() for call in calls(device, rng)]
        for regime, shape in itertools.product(REGIMES, [(0, 6), (70, 1000)]):
            for operator in ROW_OPERATORS:
                options = usual_options(rng, operator, shape, F32)
                results += run_rows(device, operator, normal(rng, shape, F32), regime, **options)
            for route in SOFTMAXES + FROM_OUTPUT + NORMS + STATISTICS:
                call = usual_call(rng, route, shape, F32)
                results += run_backward(device, regime=regime, **call).values()
        x, (cos, sin) = normal(rng, (300, 64), F32), device.rope_tables(np.arange(300), 64)
        for rotation in "half", x[:64]:
            results.append(device.rms_norm_rope(x[:, ::-1], x[0], cos, sin, rotation))
            results.append(device.rope_backward(x[:, ::-1], cos, sin, rotation))
        results.append(device.group_norm(x.reshape(10, 30, 64), 3))
        state = device.call(lw.Welford().update, x)
        return [*results, device.call(state.variance), device.layer_norm(x, stats=state)]

    expected = compute_results(device, copy.deepcopy(rng))
    for actual, reference in zip(compute_results(OnSmallStack(None), rng), expected, strict=True):
        assert_same_bits(actual, reference)


@pytest.mark.host_only
def test_the_callers_subnormals_survive_a_call(device, rng):
    tiny = np.full(4, 1e-40, F32)
    for call in calls(device, rng):
        call()
        assert (tiny + tiny).view(np.uint32).all()


def peak_memory():
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def growth_of_peak_memory(threads):
    """In bytes, after each call on operands of 32 MiB. It needs a process with no history."""
    lw.set_num_threads(threads)
    x, other, out = (np.ones(1 << 24, F16) for _ in range(3))
    wide, matrix = np.ones(1 << 24, F32), np.full((64, 64), 0.5, F32)
    growth, before = {}, peak_memory()
    for shape, axis in [
        ((-1,), 0),
        ((-1, 4), 1),
        ((-1, 4), 0),
        ((4, -1), 0),
        ((64, -1), 1),
        ((4096, -1), 0),
        ((-1, 32, 16), (0, 2)),
    ]:
        a, b, c, d = (array.reshape(shape) for array in (x, other, out, wide))
        lw.softmax(a, axis, out=c)
        lw.log_softmax(a[::-1], axis, mask=d, out=c)
        lw.layer_norm(a, d, b, axis=axis, out=c)
        lw.add_rms_norm(a, b, axis=axis, out=c, sum_out=b)
        growth[f"rows of {shape} on axis {axis}"] = peak_memory() - before
    a, c, d = (array.reshape(-1, 64) for array in (x, out, wide))
    lw.rope(a, d, d, out=c)
    lw.rms_norm_rope(a, d, d, d, matrix, out=c)
    growth["rope"] = peak_memory() - before
    return growth


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_scratch_on_the_cpu_does_not_grow_with_the_operands():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        growth = process.submit(growth_of_peak_memory, threads=2).result()
    code_and_stacks = 2 << 20
    assert max(growth.values()) <= 2 * SCRATCH_PER_THREAD + code_and_stacks, growth
