"""What `make run` chooses to build for this machine."""

import os
import re
from pathlib import Path

import pytest
from checkout import configure, read_compile_commands, run


def test_native_builds_only_the_best_isa(source, tmp_path):
    features = set(Path("/proc/cpuinfo").read_text().split())
    isas = {"avx512vl": {"avx512", "avx512bf16"}, "avx2": {"avx2"}, "asimd": {"neon"}}
    expected = next((names for feature, names in isas.items() if feature in features), set())

    configure(source, tmp_path, LANEWISE_SIMD="native", CMAKE_EXPORT_COMPILE_COMMANDS="ON")
    objects = " ".join(read_compile_commands(tmp_path))
    assert set(re.findall(r"/lanewise_([a-z0-9]+)_\w+\.dir/", objects)) == {"scalar", *expected}


@pytest.mark.parametrize("value", ["avx", "AVX2", "avx2,avx512"])
def test_unknown_isa_is_rejected(source, tmp_path, value):
    with pytest.raises(AssertionError, match=f"LANEWISE_SIMD is {value}; expected"):
        configure(source, tmp_path, LANEWISE_SIMD=value)


@pytest.mark.parametrize(
    ("nvcc_release", "smi_output", "architectures"),
    [
        ("13.0", "9.0\n9.0", "90-real"),
        ("12.8", "7.5\n8.6\n12.0", "120-real;86-real"),
        ("13.0", "7.5", None),
        ("12.4", "9.0", None),
        ("13.0", "NVIDIA-SMI has failed because it could not communicate with the driver.", None),
    ],
)
def test_make_run_builds_for_the_installed_gpus(
    source, tmp_path, nvcc_release, smi_output, architectures
):
    outputs = {"nvcc": f"Cuda compilation tools, release {nvcc_release}", "nvidia-smi": smi_output}
    for name, output in outputs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / name).chmod(0o755)
    run("env", f"PATH={tmp_path}:{os.environ['PATH']}", "make", "build/run/options", cwd=source)

    expected = ["LANEWISE_CUDA=OFF"]
    if architectures:
        expected = ["LANEWISE_CUDA=ON", f"CMAKE_CUDA_ARCHITECTURES={architectures}"]
    assert (source / "build/run/options").read_text().split() == expected
