"""Times Lanewise on a GPU beside a device copy, PyTorch eager, torch.compile, Liger and QuACK.

GPU time is that of CUDA-graph replays, in which every call has its own operands and outputs, and
none is in L2. Every output is checked. A wrong result or an error of Lanewise fails the run.
"""

import argparse
import importlib.util
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .cases import Case, list_cases, shrink_case
from .implementations import PEER_MODULES
from .measure import describe_device
from .report import Record, print_report, read_records
from .run import compile_cases, measure_cases, measure_peers
from .sweep import list_tunables, sweep_case
from .worker import TaskError, Worker

IMPLEMENTATIONS = ["lanewise", *PEER_MODULES]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.cuda", description=__doc__)
    add = parser.add_argument
    add("-k", "--filter", default="", metavar="REGEX", help="searched in 'GROUP CASE'")
    add("--only", nargs="+", choices=IMPLEMENTATIONS, default=IMPLEMENTATIONS)
    add("--seed", type=int, default=0, help="of the group 'random'")
    add("--sweep", action="store_true", help="find the best launch parameters for each case")
    add("--workers", type=int, default=min(16, len(os.sched_getaffinity(0))), help="that compile")
    add("-o", "--output", type=Path, default=Path("build/gpu/bench.jsonl"), help="is appended to")
    add("--baseline", nargs="+", type=Path, default=[], metavar="FILE", help="earlier peers' times")
    add("--report", nargs="+", type=Path, metavar="FILE", help="print these, and time nothing")
    add("--dry-run", action="store_true", help="run tiny cases on the CPU, to test the benchmark")
    return parser.parse_args()


def select_cases(arguments: argparse.Namespace) -> list[Case]:
    cases = list_cases(arguments.seed)
    cases = [case for case in cases if re.search(arguments.filter, f"{case.group} {case.name}")]
    if arguments.sweep:  # "random" shows how the tuning generalises, so it is never tuned
        cases = [case for case in cases if case.group not in ("random", "model")]
    if arguments.dry_run:
        cases = [shrink_case(case) for case in cases]
    return list({case.name: case for case in cases}.values())


def run_cases(cases: list[Case], arguments: argparse.Namespace) -> Iterator[Record]:
    start = time.monotonic()

    def print_progress(message: str) -> None:
        print(f"[{time.monotonic() - start:5.1f} s] {message}", flush=True)

    worker = Worker("cpu" if arguments.dry_run else "cuda")
    print_progress(f"{len(cases)} cases; {worker.run(describe_device)}")
    if arguments.sweep:
        tunables = worker.run(list_tunables)
        for case in cases:
            yield from sweep_case(worker, case, tunables)
        print_progress(f"swept {tunables}")
        return

    names = ["copy", "lanewise"] if "lanewise" in arguments.only else ["copy"]
    yield from measure_cases(worker, cases, names)
    worker.stop()
    print_progress(f"timed {', '.join(names)}")

    peers = [name for name in PEER_MODULES if name in arguments.only]
    for name in peers.copy():
        if importlib.util.find_spec(PEER_MODULES[name]) is None:
            print(f"Left out {name}: {PEER_MODULES[name]} is not installed")
            peers.remove(name)
    if peers:
        workers = [Worker(worker.device) for _ in range(min(arguments.workers, len(cases)))]
        assigned = compile_cases(workers, cases, peers)
        print_progress(f"compiled in {len(workers)} processes")
        yield from measure_peers(assigned, peers)
        print_progress(f"timed {', '.join(peers)}")


def main() -> int:
    arguments = parse_arguments()
    if arguments.report:
        return 0 if print_report(read_records(arguments.report)) else 1
    cases = select_cases(arguments)
    if not cases:
        sys.exit(f"no case matches {arguments.filter!r}")
    names = {case.name for case in cases}
    records = [
        r for r in read_records(arguments.baseline) if r.case in names and r.settings is None
    ]

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers already use every core
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with arguments.output.open("a") as output:
        try:
            for record in run_cases(cases, arguments):
                print(record.to_json(), file=output, flush=True)
                records.append(record)
        except TaskError as error:
            sys.exit(str(error))
    return 0 if print_report(records) else 1


if __name__ == "__main__":
    sys.exit(main())
