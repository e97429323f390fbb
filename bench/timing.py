"""The clock."""

import resource
import statistics
from itertools import repeat
from time import perf_counter

from .contenders import Way

SAMPLE = 100e-6  # short calls are timed in batches this long, to hide the clock's own cost
WARM_UP = 2e-3
SLOW = 30e-3  # a call this long outlasts every cache, and needs no warm-up


def _batch(way: Way, count: int) -> float:
    call = way.call
    start = perf_counter()
    for _ in repeat(None, count):
        call()
    return (perf_counter() - start) / count


def _settled_call(way: Way) -> float:
    """The time of the first call that faults no page in: a heap takes a few to reach its size."""
    for _ in range(8):
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        seconds = _batch(way, 1)
        if resource.getrusage(resource.RUSAGE_SELF).ru_minflt == faults:
            break
    return seconds


def median_time(way: Way, duration: float) -> float:
    """Seconds for each call, over about `duration` seconds that follow a warm-up."""
    start = perf_counter()
    latest = _settled_call(way)
    if latest > SLOW:
        return latest / way.calls
    while perf_counter() < start + WARM_UP:
        latest = _batch(way, 1)
    count = max(int(SAMPLE / latest), 1)
    samples: list[float] = []
    end = perf_counter() + duration
    while not samples or perf_counter() < end:
        samples.append(_batch(way, count))
    return statistics.median(samples) / way.calls
