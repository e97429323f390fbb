"""The README's first example runs from a wheel, from the sdist and from a git URL."""

import json
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from checkout import VERSION, run
from manual import ROOT, samples

EXAMPLE = samples("README.md", "python")[0]
C_PROGRAM_COMMANDS, RELEASE_COMMANDS = samples("docs/install.md", "sh")
REPORT = """
import json, sys, lanewise, numpy
versions = {"python": sys.version_info[:2], "numpy": numpy.__version__}
print("\\n" + json.dumps(lanewise.info() | versions))
"""

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 wheel")


def install(folder, python, *requirements):
    """The interpreter of a new environment, of the oldest or newest Python."""
    run(ROOT / "build/install" / python / "bin/python", "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *requirements)
    return python


def run_example(python, *emulator):
    info = json.loads(run(*emulator, python, "-c", EXAMPLE + REPORT).splitlines()[-1])
    assert info["version"] == VERSION
    assert Path(info["library"]).is_relative_to(python.parents[1])
    return info


@pytest.fixture(scope="module")
def release(source):
    """The folder that the commands in the docs fill."""
    run("sh", "-ec", RELEASE_COMMANDS, cwd=source)
    return source / "dist"


@pytest.fixture(scope="module")
def wheel(release):
    (wheel,) = release.glob("*manylinux*.whl")
    return wheel


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("oldest"), "oldest", wheel, "numpy==1.26.*")


def test_wheel_with_the_oldest_python_and_numpy(oldest):
    info = run_example(oldest)
    assert info["python"] == [3, 11]
    assert info["numpy"].startswith("1.26.")
    assert info["threads"] == 2


@pytest.mark.parametrize("python", ["oldest", "newest"])
def test_wheel_with_the_newest_numpy(wheel, tmp_path, python):
    info = run_example(install(tmp_path, python, wheel))
    assert (info["python"] > [3, 11]) == (python == "newest")
    assert not info["numpy"].startswith("1.")


def test_sdist(release, tmp_path):
    (sdist,) = release.glob("*.tar.gz")
    run_example(install(tmp_path, "newest", "--no-cache-dir", sdist))


def test_git_url(source, tmp_path):
    run_example(install(tmp_path, "oldest", f"git+{source.as_uri()}", "numpy==1.26.*"))


def test_wheel_is_manylinux(wheel):
    verdict = " ".join(run("auditwheel", "show", wheel).split())
    assert 'consistent with the following platform tag: "manylinux_' in verdict


def test_wheel_keeps_to_the_stable_abi(wheel):
    assert "-cp311-abi3-" in wheel.name
    run("abi3audit", "--strict", wheel)


def test_wheel_holds_the_package_and_nothing_else(wheel, source):
    files = {name for name in ZipFile(wheel).namelist() if not name.endswith("/")}
    written = set(run("git", "ls-files", "lanewise", cwd=source / "python").split())
    names = ["_core.abi3.so", "liblanewise.so", "libgomp.so.1", "pkgconfig/lanewise.pc"]
    names += [f"cmake/lanewiseConfig{suffix}.cmake" for suffix in ("", "-release", "Version")]
    names += [f"include/{header}" for header in os.listdir(source / "include")]
    built = {f"lanewise/{name}" for name in names}
    assert {name for name in files if ".dist-info/" not in name} == written | built


@pytest.fixture
def c_project(source, tmp_path):
    """A directory with the C example, and no header of the checkout."""
    (tmp_path / "examples").mkdir()
    for directory in tmp_path, tmp_path / "examples":
        shutil.copy(source / "examples/attention.c", directory)
    return tmp_path


@pytest.fixture(scope="module")
def package_directory(oldest):
    return Path(run_example(oldest)["library"]).parent


def test_c_program_builds_against_the_wheel(oldest, c_project):
    path = f"PATH={oldest.parent}:{os.environ['PATH']}"
    run("env", path, "sh", "-ec", C_PROGRAM_COMMANDS, cwd=c_project)
    run(c_project / "attention")


def test_cmake_finds_the_wheel(package_directory, c_project):
    (project,) = samples("docs/c.md", "cmake")
    (c_project / "CMakeLists.txt").write_text(project)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={package_directory}", cwd=c_project)
    run("cmake", "--build", c_project / "build")
    assert f"{package_directory}/liblanewise.so" in run("ldd", c_project / "build/attention")
    run(c_project / "build/attention")


def test_pkg_config_finds_the_wheel(package_directory, c_project, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_PATH", str(package_directory / "pkgconfig"))
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", f"lanewise = {VERSION}"))
    run("cc", "attention.c", *flags, f"-Wl,-rpath,{package_directory}", "-lm", cwd=c_project)
    run(c_project / "a.out")


def test_pip_rejects_a_compiler_without_openmp(source, tmp_path):
    with pytest.raises(AssertionError, match="compiler has no OpenMP"):
        run(
            *(sys.executable, "-m", "pip", "wheel", source, "--no-deps", f"-Cbuild-dir={tmp_path}"),
            "-Ccmake.define.CMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON",
        )


@pytest.mark.parametrize("imports", ["lanewise, other", "other, lanewise"])
def test_a_process_has_one_openmp_runtime(oldest, tmp_path, imports):
    """The other module asks for libgomp by name, as PyTorch does."""
    (tmp_path / "other.py").write_text("import ctypes; ctypes.CDLL('libgomp.so.1')")
    script = f"import {imports}; print(open('/proc/self/maps').read())"
    words = run(oldest, "-c", script, cwd=tmp_path).split()
    (runtime,) = {Path(word) for word in words if "libgomp" in word}
    assert runtime.is_relative_to(oldest.parents[1]) == imports.startswith("lanewise")


# NumPy 1.26 itself needs SSE3, which is all that qemu64 adds to the first x86-64 processors.
@on_x86
@pytest.mark.parametrize(
    ("processor", "isas"),
    [("qemu64", ["scalar"]), ("SandyBridge", ["scalar"]), ("Haswell", ["avx2", "scalar"])],
)
def test_wheel_on_an_older_processor(oldest, processor, isas, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Prescott")  # NumPy's BLAS misjudges these models
    assert run_example(oldest, "qemu-x86_64", "-cpu", processor)["isas"] == isas


@on_x86
def test_library_of_the_wheel_needs_only_sse2(oldest, source, tmp_path):
    library = Path(run_example(oldest)["library"])
    program = tmp_path / "attention"
    build = ["cc", source / "examples/attention.c", "-o", program, f"-I{source}/include"]
    build += [library, f"-Wl,-rpath,{library.parent}", "-lm"]
    emulate = ["qemu-x86_64", "-cpu", "Opteron_G1,-sse3", program]
    run(*build)
    run(*emulate)

    run(*build, "-mavx")  # to show that the emulator would notice
    assert subprocess.run(emulate, capture_output=True).returncode == -signal.SIGILL
