"""Sweeps the launch parameters that a build with LANEWISE_CUDA_TUNING=ON exports."""

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import lanewise as lw

from .cases import Case
from .implementations import get_kernel
from .kernel import Call, to_tuple
from .measure import Measurement, get_problem
from .report import Record
from .timing import time_on_device
from .worker import TaskError, Worker

MAX_COMBINATIONS = 30
ROUND_COUNT = 3

Tunables = dict[str, list[int]]  # the candidates of each, in the order of their indices
Settings = dict[str, int]  # a tunable that is absent has its default


@functools.cache
def _load_library() -> Any:
    path = lw.info()["library"]
    library = ctypes.CDLL(path)
    if not hasattr(library, "lw_cuda_get_tunable"):
        raise RuntimeError(f"--sweep needs a build with -DLANEWISE_CUDA_TUNING=ON; {path} is not")
    library.lw_cuda_get_tunable.restype = ctypes.c_char_p
    library.lw_cuda_set_tunable.restype = None
    library.lw_cuda_take_used_tunables.restype = ctypes.c_uint32
    return library


def list_tunables(_device: str) -> Tunables:
    tunables: Tunables = {}
    candidates, count = ctypes.POINTER(ctypes.c_int32)(), ctypes.c_int32()
    get_tunable = _load_library().lw_cuda_get_tunable
    while name := get_tunable(len(tunables), ctypes.byref(candidates), ctypes.byref(count)):
        tunables[name.decode()] = candidates[: count.value]
    return tunables


@functools.lru_cache(1)
def _get_calls(case: Case, device: str) -> list[Call]:
    return get_problem(case, device).bind_operand_sets(get_kernel(case, "lanewise"))


def _measure_settings(device: str, case: Case, settings: Settings) -> tuple[Measurement, list[str]]:
    """Also returns the tunables that the timed calls used."""
    library, names = _load_library(), list(list_tunables(device))
    calls = _get_calls(case, device)
    library.lw_cuda_take_used_tunables()
    try:
        for name, value in settings.items():
            library.lw_cuda_set_tunable(names.index(name), value)
        timing = time_on_device(calls, device, ROUND_COUNT)
    finally:
        for name in settings:
            library.lw_cuda_set_tunable(names.index(name), 0)
    used_bits = library.lw_cuda_take_used_tunables()
    mismatch = get_problem(case, device).find_mismatch(to_tuple(timing.last_result), "lanewise")
    used_names = [name for index, name in enumerate(names) if used_bits >> index & 1]
    return {"gpu_us": timing.microseconds, "mismatch": mismatch}, used_names


def sweep_case(worker: Worker, case: Case, tunables: Tunables) -> Iterator[Record]:
    records: list[Record] = []
    used_names: list[str] = []  # grows if a setting selects a kernel that has other tunables

    def measure(settings: Settings) -> Record:
        try:
            measurement, names = worker.run(_measure_settings, case, settings)
            used_names.extend(name for name in names if name not in used_names)
        except TaskError as error:
            measurement = {"failure": str(error)}
        records.append(Record(case.name, case.group, "lanewise", settings=settings, **measurement))
        return records[-1]

    yield measure({})
    if not records[0].is_valid:
        return
    swept_names: list[str] = []
    if used_names and math.prod(len(tunables[name]) for name in used_names) <= MAX_COMBINATIONS:
        swept_names = used_names.copy()
        for values in itertools.product(*(tunables[name] for name in swept_names)):
            yield measure(dict(zip(swept_names, values, strict=True)))
    for name in used_names:
        if name not in swept_names:
            best = min((record for record in records if record.is_valid), key=lambda r: r.gpu_us)
            for value in tunables[name]:
                yield measure(best.settings | {name: value})
