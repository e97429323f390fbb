"""bench.cuda in a dry run: all but graph capture and the peers that need a GPU."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

TUNABLES_SOURCE = """
#include <stddef.h>
#include <stdint.h>

static const char *const names[] = {"threads", "unused", "stages"};
static const int32_t all_candidates[] = {1, 2, 3, 4, 5, 6};
int32_t values[3];
int32_t candidate_count;
uint32_t used_bits;

const char *lw_cuda_get_tunable(int32_t index, const int32_t **candidates, int32_t *count) {
    *candidates = all_candidates;
    *count = candidate_count;
    return index < 3 ? names[index] : NULL;
}

void lw_cuda_set_tunable(int32_t index, int32_t value) { values[index] = value; }

uint32_t lw_cuda_take_used_tunables(void) {
    uint32_t bits = used_bits;
    used_bits = 0;
    return bits;
}
"""


@pytest.fixture
def run_benchmark(tmp_path):
    """`setup` runs before the workers are forked. Returns the process and its records."""

    def run(*arguments, setup=""):
        output = tmp_path / "records.jsonl"
        source = "\n".join(
            [
                "import ctypes, os, runpy, time, lanewise as lw",
                textwrap.dedent(setup),
                "runpy.run_module('bench.cuda', run_name='__main__')",
            ]
        )
        options = ["--dry-run", "--workers=2", f"--output={output}", *map(str, arguments)]
        process = subprocess.run(
            [sys.executable, "-c", source, *options], cwd=ROOT, capture_output=True, text=True
        )
        return process, [json.loads(line) for line in output.read_text().splitlines()]

    return run


def test_every_case_is_checked_and_timed(run_benchmark, tmp_path):
    process, records = run_benchmark("--only", "lanewise", "eager")
    assert (process.returncode, process.stderr) == (0, ""), process.stdout
    assert not [record for record in records if "mismatch" in record or "failure" in record]
    cases = {record["case"] for record in records}
    for name in "lanewise", "eager":
        assert {record["case"] for record in records if record["implementation"] == name} == cases
    assert len(cases) > 70
    assert process.stdout.count("target: ") == 3

    report, _ = run_benchmark("--report", tmp_path / "records.jsonl")
    assert "Geometric means" in report.stdout
    assert process.stdout.endswith(report.stdout)


def test_a_failure_fails_the_run_but_stops_no_other_case(run_benchmark):
    setup = """
        def normalize_with_one_wrong_element(*operands, rms_norm=lw.rms_norm, **options):
            y = rms_norm(*operands, **options)
            y[0, 0] += 1
            return y

        lw.rms_norm = normalize_with_one_wrong_element
        lw.add_rms_norm = lambda *operands, **options: os.abort()
        lw.mean_var = lambda *operands, **options: 1 / 0
    """
    process, records = run_benchmark("--only", "lanewise", "-k", "^decode", setup=setup)
    assert process.returncode == 1
    by_op = {r["case"].split()[0]: r for r in records if r["implementation"] == "lanewise"}
    assert "error" in by_op.pop("rms_norm")["mismatch"]
    assert "exited with status -6" in by_op.pop("add_rms_norm")["failure"]
    assert "ZeroDivisionError" in by_op.pop("mean_var")["failure"]
    assert all(record["host_us"] > 0 and "mismatch" not in record for record in by_op.values())
    assert "rope_tables" in by_op
    assert "ERROR: lanewise: output 0" in process.stdout


@pytest.mark.parametrize(("candidate_count", "trial_count"), [(4, 16), (6, 12)])
def test_sweep_finds_the_fastest_correct_settings(
    run_benchmark, tmp_path, candidate_count, trial_count
):
    library = tmp_path / "libtunables.so"
    command = ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"]
    subprocess.run(command, input=TUNABLES_SOURCE, text=True, check=True)
    setup = f"""
        library = ctypes.CDLL("{library}")
        ctypes.c_int32.in_dll(library, "candidate_count").value = {candidate_count}

        def compute_tuned_softmax(x, axis, softmax=lw.softmax):
            threads, _, stages = (ctypes.c_int32 * 3).in_dll(library, "values")
            ctypes.c_uint32.in_dll(library, "used_bits").value = 0b101
            if threads == 1:
                raise RuntimeError("invalid launch")
            if threads == 2:
                return x
            time.sleep(0.001 + 0.02 * ((threads != 3) + (stages != 4)))
            return softmax(x, axis)

        lw.softmax = compute_tuned_softmax
        lw.info = lambda: {{"library": "{library}"}}
    """
    process, records = run_benchmark("--sweep", "-k", "decode softmax 32x", setup=setup)
    assert process.returncode == 0, process.stderr
    assert len(records) == 1 + trial_count
    for record in records:
        assert ("failure" in record) == (record["settings"].get("threads") == 1)
        assert ("mismatch" in record) == (record["settings"].get("threads") == 2)
    assert "threads=3 stages=4" in process.stdout


def test_sweep_needs_a_tuning_build(run_benchmark):
    process, _ = run_benchmark("--sweep")
    assert process.returncode == 1
    assert "needs a build with -DLANEWISE_CUDA_TUNING=ON" in process.stderr
