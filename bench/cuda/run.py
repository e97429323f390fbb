"""The order of a run: compilation is parallel, and only one process at a time is timed."""

import contextlib
import time
from collections.abc import Iterator

from .cases import LLAMA, Case
from .measure import compile_case, measure_case, release_memory
from .report import Record
from .worker import TaskError, Worker


def _list_implementations(case: Case, implementations: list[str]) -> list[str]:
    has_default_patch = case.op == LLAMA and "liger" in implementations
    return [*implementations, "liger_default"] if has_default_patch else implementations


def measure_cases(
    worker: Worker, cases: list[Case], implementations: list[str]
) -> Iterator[Record]:
    for case in cases:
        for implementation in _list_implementations(case, implementations):
            try:
                measurement = worker.run(measure_case, case, implementation)
            except TaskError as error:
                measurement = {"failure": str(error)}
            if measurement is not None:
                yield Record(case.name, case.group, implementation, **measurement)


def compile_cases(
    workers: list[Worker], cases: list[Case], peers: list[str]
) -> dict[Worker, list[Case]]:
    """Gives the next case to whichever worker is idle, and returns the cases of each."""
    assigned: dict[Worker, list[Case]] = {worker: [] for worker in workers}
    # Those that compile longest go first, from the end of this list.
    pending = sorted(cases, key=lambda case: (case.op == LLAMA, case.backward, case.shape[-1]))
    busy: set[Worker] = set()
    while pending or busy:
        for worker in workers:
            if worker in busy and worker.is_finished():
                busy.remove(worker)
                with contextlib.suppress(TaskError):  # measure_cases finds which peer fails
                    worker.get_result()
            if worker not in busy and pending:
                case = pending.pop()
                worker.submit(compile_case, case, _list_implementations(case, peers))
                assigned[worker].append(case)
                busy.add(worker)
        time.sleep(0.01)
    return assigned


def measure_peers(assigned: dict[Worker, list[Case]], peers: list[str]) -> Iterator[Record]:
    for worker, cases in assigned.items():
        yield from measure_cases(worker, cases, peers)
        with contextlib.suppress(TaskError):
            worker.run(release_memory)
