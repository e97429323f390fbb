"""The records of a run, one on each line of a JSON-lines file, and the tables made of them."""

import collections
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

from rich.console import Console
from rich.table import Table

PEERS = ("eager", "compile", "liger", "quack")
# The groups that share a performance target.
TARGETS = {
    "large": ("rows", "rows_backward", "matrix_rope"),
    "irregular": ("odd", "strided", "huge", "group_norm", "fused", "rope"),
    "decode": ("decode",),
}


@dataclass
class Record:
    case: str
    group: str
    implementation: str
    gpu_us: float | None = None
    host_us: float | None = None
    is_captured: bool | None = None
    mismatch: str | None = None
    failure: str | None = None
    settings: dict[str, int] | None = None  # only in a sweep

    @property
    def is_valid(self) -> bool:
        return self.mismatch is None and self.failure is None

    @property
    def fails_run(self) -> bool:
        return self.implementation == "lanewise" and not self.settings and not self.is_valid

    def to_json(self) -> str:
        return json.dumps({key: value for key, value in asdict(self).items() if value is not None})


def read_records(paths: Iterable[Path]) -> list[Record]:
    return [Record(**json.loads(line)) for path in paths for line in path.read_text().splitlines()]


@dataclass
class Comparison:
    """The latest record of each implementation of one case."""

    case: str
    group: str
    records: dict[str, Record]

    def get_time(self, implementation: str, clock: str = "gpu_us") -> float | None:
        record = self.records.get(implementation)
        return getattr(record, clock) if record and record.is_valid else None

    def compute_speedup(self, baselines: Iterable[str], clock: str = "gpu_us") -> float | None:
        """Of Lanewise over the fastest of `baselines`."""
        times = [time for name in baselines if (time := self.get_time(name, clock))]
        lanewise_time = self.get_time("lanewise", clock)
        return min(times) / lanewise_time if times and lanewise_time else None

    def compute_ratios(self) -> tuple[float | None, float | None, float | None]:
        """Against a copy, the fastest peer, and the fastest peer on the host."""
        speedup = self.compute_speedup
        return speedup(["copy"]), speedup(PEERS), speedup(PEERS, "host_us")

    def compute_sort_key(self) -> float:
        if any(record.fails_run for record in self.records.values()):
            return 0.0
        return min(filter(None, self.compute_ratios()), default=math.inf)

    def format_time(self, implementation: str, clock: str) -> str:
        record = self.records.get(implementation)
        if record and not record.is_valid:
            return "WRONG" if record.mismatch else "FAILED"
        suffix = "*" if record and record.is_captured is False and clock == "gpu_us" else ""
        return _format(self.get_time(implementation, clock), ".1f") + suffix


def _format(value: float | None, specification: str) -> str:
    return "" if value is None else format(value, specification)


def _print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    """Leaves out the columns that are empty."""
    if not rows:
        return
    columns = [index for index in range(len(header)) if any(row[index] for row in rows)]
    table = Table(*(header[index] for index in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(row[index] for index in columns))
    print(f"\n{title}")
    Console(width=240, markup=False, highlight=False).print(table)


def _print_times(comparisons: list[Comparison]) -> None:
    names = ["lanewise", "copy", *PEERS, "liger_default"]
    gpu_rows, host_rows = [], []
    for comparison in sorted(comparisons, key=Comparison.compute_sort_key):
        of_copy, of_peer, of_peer_on_host = comparison.compute_ratios()
        times = [comparison.format_time(name, "gpu_us") for name in names]
        ratios = [_format(of_copy, ".0%"), _format(of_peer, ".2f")]
        gpu_rows.append([*ratios, *times, comparison.group, comparison.case])
        if any(record.host_us for record in comparison.records.values()):
            times = [comparison.format_time(name, "host_us") for name in names]
            host_rows.append([_format(of_peer_on_host, ".2f"), *times, comparison.case])
    _print_table(
        "GPU time in µs, worst first (*: not captured in a graph)",
        ["of copy", "vs peer", *names, "group", "case"],
        gpu_rows,
    )
    _print_table("Host time in µs", ["vs peer", *names, "case"], host_rows)


def _print_means(comparisons: list[Comparison]) -> None:
    selections = {comparison.group: (comparison.group,) for comparison in comparisons}
    selections |= {f"target: {name}": groups for name, groups in TARGETS.items()}
    rows = []
    for name, groups in selections.items():
        ratios = [c.compute_ratios() for c in comparisons if c.group in groups]
        row = [name, str(len(ratios))]
        for index, specification in enumerate((".0%", ".2f", ".2f")):
            values = [case_ratios[index] for case_ratios in ratios if case_ratios[index]]
            statistics = (geometric_mean(values), min(values)) if values else (None, None)
            row += [_format(value, specification) for value in statistics]
        if ratios:
            rows.append(row)
    header = ["group", "cases", "of copy", "min", "vs peer", "min", "vs peer on host", "min"]
    _print_table("Geometric means; vs peer is the speedup over the fastest peer", header, rows)


def _print_failures(records: list[Record]) -> None:
    cases = collections.defaultdict(list)
    for record in sorted(records, key=lambda record: record.fails_run):
        if not record.is_valid:
            prefix = "ERROR:" if record.fails_run else "Left out"
            reason = record.mismatch or record.failure
            cases[f"{prefix} {record.implementation}: {reason}"].append(record.case)
    for message, names in cases.items():
        others = f", and {len(names) - 1} more" if len(names) > 1 else ""
        print(f"{message} [{names[0]}{others}]")


def _print_sweeps(sweeps: Iterable[list[Record]]) -> None:
    rows = []
    for default, *others in sweeps:
        if default.is_valid:
            valid = [record for record in others if record.is_valid]
            best = min([default, *valid], key=lambda record: record.gpu_us)
            settings = " ".join(f"{name}={value}" for name, value in best.settings.items())
            times = [f"{record.gpu_us:.1f}" for record in (default, best)]
            counts = [str(len(others)), str(len(others) - len(valid))]
            speedup = f"{default.gpu_us / best.gpu_us:.2f}"
            rows.append([speedup, *times, *counts, default.case, settings or "default"])
    header = ["speedup", "default", "best", "tried", "skipped", "case", "best settings"]
    rows.sort(key=lambda row: -float(row[0]))
    _print_table("Launch parameters, with GPU time in µs", header, rows)


def print_report(records: list[Record]) -> bool:
    """A later record replaces an earlier one. Returns whether Lanewise was right in every case."""
    comparisons: dict[str, Comparison] = {}
    sweeps: dict[str, list[Record]] = {}
    for record in records:
        if record.settings is None:
            empty = Comparison(record.case, record.group, {})
            comparisons.setdefault(record.case, empty).records[record.implementation] = record
        elif record.settings:
            sweeps[record.case].append(record)
        else:
            sweeps[record.case] = [record]

    latest = [record for c in comparisons.values() for record in c.records.values()]
    latest += [sweep[0] for sweep in sweeps.values()]
    _print_times(list(comparisons.values()))
    _print_sweeps(sweeps.values())
    _print_means(list(comparisons.values()))
    _print_failures(latest)
    return not any(record.fails_run for record in latest)
