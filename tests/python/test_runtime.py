"""The package in a process: imports, the shipped library, threads and the GIL."""

import ast
import ctypes
import importlib.metadata
import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import pytest
from calls import sample

import lanewise as lw


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def build_preload(directory, source):
    """LD_PRELOAD with a library built from `source`, whose functions replace the real ones."""
    library = directory / "preload.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return f"{os.environ.get('LD_PRELOAD', '')} {library}"


def test_info():
    info = lw.info()
    assert info["version"] == lw.__version__ == importlib.metadata.version("lanewise")
    assert {info["isa"], "scalar"} <= set(info["isas"])
    assert info["devices"][0] == "cpu"
    kinds = [name for name in info["devices"] if ":" not in name] + list(info["unavailable"])
    assert sorted(kinds) == ["ascend", "cpu", "cuda", "sophgo"]
    assert all(info["unavailable"].values())


def test_the_package_uses_the_library_that_it_ships():
    library = Path(lw.info()["library"])
    assert library.parent.samefile(Path(lw.__file__).parent)
    assert not library.is_symlink()
    assert ctypes.CDLL(str(library)).lw_rotation_length(None) == 0


def test_import_loads_only_numpy_and_installs_no_hook():
    run = run_python(
        "import sys, numpy\n"
        "modules, finders = set(sys.modules), list(sys.meta_path)\n"
        "import lanewise\n"
        "lanewise.softmax(numpy.ones(2).view(type('Subclass', (numpy.ndarray,), {})))\n"
        "assert sys.meta_path == finders and 'numpy.ma' not in set(sys.modules) - modules\n"
        "packages = {name.split('.')[0] for name in set(sys.modules) - modules}\n"
        "print(*packages - sys.stdlib_module_names - {'numpy'})"
    )
    assert run.stdout.split() == ["lanewise"], run.stderr


@pytest.mark.parametrize("compiler", [MagicMock(), ModuleType("torch.compiler")])
def test_calls_work_with_a_mocked_or_partly_imported_torch(compiler, monkeypatch):
    for name in "torch._dynamo", "torch.compiler":
        monkeypatch.setitem(sys.modules, name, compiler)
    assert lw.softmax([0, 0]).tolist() == [0.5, 0.5]


def test_info_probes_no_device_until_devices_are_read(tmp_path):
    """The preloaded library counts the probes, which are what starts a device's runtime."""
    source = "int probe_count; int lw_device_probe(void) { return ++probe_count > 1; }"
    run = run_python(
        "import ctypes, lanewise\n"
        "probe_count = ctypes.c_int.in_dll(ctypes.CDLL(None), 'probe_count')\n"
        "info = lanewise.info()\n"
        "info['library'], info.get('isa'), 'devices' in info, len(info), list(info)\n"
        "print(probe_count.value, info['devices'])",
        LD_PRELOAD=build_preload(tmp_path, source),
    )
    assert run.stdout == "0 ['cpu']\n", run.stderr


@pytest.mark.parametrize(
    "read_devices",
    [
        lambda info: info.get("devices"),
        lambda info: info.pop("devices"),
        lambda info: info.copy()["devices"],
        lambda info: dict(info)["devices"],
        lambda info: {**info}["devices"],
        lambda info: (info | {})["devices"],
        lambda info: ({} | info)["devices"],
        lambda info: dict(info.items())["devices"],
        lambda info: list(info.values())[-2],
        lambda info: ast.literal_eval(str(info))["devices"],
        lambda info: json.loads(json.dumps(info))["devices"],
        lambda info: pickle.loads(pickle.dumps(info))["devices"],
    ],
)
def test_info_is_a_complete_dict(read_devices):
    assert read_devices(lw.info())[0] == "cpu"
    assert lw.info() == lw.info() == dict(lw.info())


def test_an_unknown_isa_fails_the_call_and_not_the_import():
    run = run_python("import lanewise; print('imported'); lanewise.info()", LANEWISE_ISA="mmx")
    assert run.stdout == "imported\n"
    assert "NotImplementedError: LANEWISE_ISA" in run.stderr


def test_set_num_threads():
    default = lw.info()["threads"]
    lw.set_num_threads(default + 1)
    assert lw.info()["threads"] == default + 1
    lw.set_num_threads(0)
    for bad in [-1, 2**32 + 1]:
        with pytest.raises(ValueError, match=r"^n: "):
            lw.set_num_threads(bad)
    assert lw.info()["threads"] == default


def test_the_number_of_threads_reaches_the_library():
    run = run_python(
        "import os, numpy, lanewise\n"
        "x = numpy.zeros((1024, 1024), 'f4')\n"
        "for n in 1, 2:\n"
        "    before = len(os.listdir('/proc/self/task'))\n"
        "    lanewise.set_num_threads(n)\n"
        "    lanewise.softmax(x)\n"
        "    print(len(os.listdir('/proc/self/task')) - before)",
        OMP_NUM_THREADS="2",
    )
    assert run.stdout.split() == ["0", "1"], run.stderr


def test_set_num_threads_limits_the_mindspore_entries(tmp_path):
    """The preloaded library counts attempts to start a thread, and fails them."""
    source = "int attempt_count; int pthread_create(void) { return ++attempt_count; }"
    run = run_python(
        "import ctypes, numpy, lanewise\n"
        "from test_mindspore_entries import launch\n"
        "attempt_count = ctypes.c_int.in_dll(ctypes.CDLL(None), 'attempt_count')\n"
        "x = numpy.zeros((1024, 1024), 'f4')\n"
        "for n in 1, 0:\n"
        "    lanewise.set_num_threads(n)\n"
        "    attempt_count.value = 0\n"
        "    print(launch('softmax', x, x), attempt_count.value)",
        LD_PRELOAD=build_preload(tmp_path, source),
        PYTHONPATH=os.pathsep.join(sys.path),
        OMP_NUM_THREADS="2",
        OPENBLAS_NUM_THREADS="1",
    )
    assert run.stdout.split() == ["0", "0", "0", "1"], run.stderr


def lets_another_thread_run(call, attempts):
    """With the switch interval out of reach, only a call that releases the GIL gives it up."""
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        may_run.set()
        for _ in range(attempts):
            call()
            if has_run.is_set():
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        other.join()


LARGE = sample(1024, 1024)


@pytest.mark.parametrize(
    "call",
    [
        lambda: lw.softmax(LARGE),
        lambda: lw.logsumexp(LARGE),
        lambda: lw.mean_var(LARGE),
        lambda: lw.Welford().update(LARGE),
        lambda: lw.layer_norm(LARGE),
        lambda: lw.group_norm(LARGE, 2),
        lambda: lw.rope(LARGE, LARGE, LARGE),
        lambda: lw.rms_norm_rope(LARGE, None, LARGE, LARGE),
        lambda: lw.rope_tables(LARGE[0], 128),
    ],
)
def test_large_calls_release_the_gil(call):
    assert lets_another_thread_run(call, attempts=100_000)


def test_small_calls_keep_the_gil_even_with_large_tables():
    x, positions = sample(1, 1024), np.zeros(1, np.int64)
    assert not lets_another_thread_run(
        lambda: lw.rope(x, LARGE, LARGE, positions=positions), attempts=20_000
    )
