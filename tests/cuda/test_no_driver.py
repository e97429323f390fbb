"""What nvcc builds, on a machine that cannot run it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

no_driver = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a driver")


def readelf(option):
    return subprocess.check_output(["readelf", "--wide", option, lw.info()["library"]], text=True)


def test_the_library_has_gpu_code_and_needs_no_library_for_it():
    assert ".nv_fatbin" in readelf("--sections")
    needed = re.findall(r"NEEDED.*\[(.*)\]", readelf("--dynamic"))
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.search(r"cuda|stdc\+\+", name)]


def test_auditwheel_added_no_library_to_the_wheel():
    package = Path(lw.__file__).parent
    (metadata,) = package.parent.glob("lanewise-*.dist-info/WHEEL")
    assert "-manylinux_" in metadata.read_text()
    assert not package.with_name("lanewise.libs").exists()


def test_it_exports_nothing_of_the_runtime():
    exported = re.findall(r"(?:GLOBAL|WEAK) +DEFAULT +\d+ (\S+)", readelf("--dyn-syms"))
    assert "lw_softmax" in exported
    assert not [name for name in exported if not name.startswith("lw_")]


@no_driver
def test_info_says_why_cuda_is_off():
    assert "cuda" not in lw.info()["devices"]
    assert lw.info()["unavailable"]["cuda"] == "no NVIDIA driver is installed"


@no_driver
def test_the_cpu_works_after_cuda_is_refused():
    x = np.zeros(4, np.float32)
    with pytest.raises(NotImplementedError, match="no NVIDIA driver"):
        lw.to_device(x, "cuda")
    assert lw.softmax(x).tolist() == [0.25] * 4
