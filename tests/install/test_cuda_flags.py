"""The commands that would compile the CUDA kernels. Nothing is compiled, as nvcc is slow."""

import re
import shutil
from pathlib import Path

import pytest
from checkout import configure, read_compile_commands

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

PARENT = Path(__file__).parent / "cuda_parent"
OPTIONS = {"LANEWISE_CUDA": "ON", "LANEWISE_SIMD": "OFF", "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
DEFAULT_TARGETS = {"sm_80", "sm_90", "compute_90", "sm_100", "sm_120"}


@pytest.fixture(autouse=True)
def _clear_environment(monkeypatch):
    for name in "CUDAARCHS", "CUDAFLAGS":
        monkeypatch.delenv(name, raising=False)


def read_commands(build, target):
    commands = read_compile_commands(build).items()
    selected = [
        " ".join(words) for name, words in commands if re.search(rf"/{target}\.dir/.*\.cu\.o", name)
    ]
    assert selected
    return selected


def find_gpu_targets(command):
    """sm_N is machine code, and compute_N is PTX."""
    return set(",".join(re.findall(r"code=\[(.*?)\]", command)).split(","))


def find_fast_math_flags(command):
    return set(re.findall(r"use_fast_math|ftz=true|prec-(?:div|sqrt)=false|fmad=true", command))


def test_default_architectures_include_blackwell(source, tmp_path):
    configure(source, tmp_path, **OPTIONS)
    for command in read_commands(tmp_path, "lanewise_cuda"):
        assert find_gpu_targets(command) == DEFAULT_TARGETS


def test_architectures_before_sm_80_are_dropped(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAARCHS", "75;86")
    configure(source, tmp_path, **OPTIONS)
    for command in read_commands(tmp_path, "lanewise_cuda"):
        assert find_gpu_targets(command) == {"sm_86", "compute_86"}


@pytest.mark.parametrize(
    ("architectures", "expected"), [(None, DEFAULT_TARGETS), ("75;86", {"sm_86", "compute_86"})]
)
def test_parent_flags_stay_with_the_parent(source, tmp_path, monkeypatch, architectures, expected):
    if architectures:
        monkeypatch.setenv("CUDAARCHS", architectures)
    configure(PARENT, tmp_path, SUBDIRECTORY=source, CMAKE_BUILD_TYPE="Release", **OPTIONS)
    for command in read_commands(tmp_path, "lanewise_cuda"):
        assert find_gpu_targets(command) == expected
        assert not find_fast_math_flags(command)

    (command,) = read_commands(tmp_path, "parent")
    assert find_gpu_targets(command) & {"sm_52", "sm_75"}  # the defaults of nvcc 12 and 13
    assert find_fast_math_flags(command) == {"use_fast_math", "ftz=true", "prec-div=false"}
