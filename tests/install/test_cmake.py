"""C and C++ projects build against the installed library, and with Lanewise as a subdirectory."""

import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from checkout import VERSION, cache_of, configure, needed_by, read_compile_commands, run

CONSUMER = Path(__file__).parent / "consumer"
MAJOR = VERSION.split(".")[0]


class Variant(NamedTuple):
    options: dict
    openmp: str | None  # the runtime that it needs


CLANG = {"CMAKE_C_COMPILER": "clang", "LANEWISE_SIMD": "OFF"}
# Unoptimised PTX is the quickest to compile, and links like any other kernel.
QUICK_CUDA = {"CMAKE_CUDA_ARCHITECTURES": "80-virtual", "CMAKE_CUDA_FLAGS": "--Ofast-compile=max"}
VARIANTS = {
    "gcc": Variant({}, "libgomp"),
    "gcc-no-openmp": Variant({"LANEWISE_OPENMP": "OFF"}, None),
    "clang": Variant(CLANG, "libomp"),
    "clang-no-openmp": Variant(CLANG | {"CMAKE_DISABLE_FIND_PACKAGE_OpenMP": "ON"}, None),
    "cuda": Variant({"LANEWISE_CUDA": "ON"} | QUICK_CUDA, "libgomp"),
}


def check_program(program, variant, shared):
    report = dict(line.split(": ", 1) for line in run(program).splitlines())
    assert report["results"].replace("-nan", "nan") == "0 1023.0 nan 1024"
    assert report["version"] == VERSION
    assert report["threads"] == ("2" if variant.openmp else "1")
    assert ("this build has no" not in report["cuda"]) == ("LANEWISE_CUDA" in variant.options)
    ours = [name for name in needed_by(program) if "lanewise" in name]
    assert ours == ([f"liblanewise.so.{MAJOR}"] if shared else [])


def check_consumer(build, variant):
    run("cmake", "--build", build)
    check_program(build / "with_lanewise", variant, shared=True)
    check_program(build / "with_lanewise_static", variant, shared=False)


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request):
    if request.param == "cuda" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return VARIANTS[request.param]


@pytest.fixture(scope="module")
def prefix(variant, source, tmp_path_factory):
    """An installation that has been moved, and whose build is gone."""
    build, folder = source / "build/variant", tmp_path_factory.mktemp("installed")
    shutil.rmtree(build, ignore_errors=True)
    first = folder / "first"
    places = {"CMAKE_INSTALL_PREFIX": first, "CMAKE_INSTALL_LIBDIR": "lib"}
    configure(source, build, **places, **variant.options)
    run("cmake", "--build", build, "--target", "install")
    shutil.rmtree(build)
    return first.rename(folder / "moved here")


def test_installed_files(prefix, variant, source):
    library = prefix / f"lib/liblanewise.so.{VERSION}"
    for link in "liblanewise.so", f"liblanewise.so.{MAJOR}":
        assert (prefix / "lib" / link).resolve() == library
    assert sorted(os.listdir(prefix / "include")) == sorted(os.listdir(source / "include"))
    needed = {name.split(".")[0] for name in needed_by(library) if not name.startswith("ld-")}
    assert needed - {"libc", "libdl", "libm", "libpthread", "librt"} == {variant.openmp} - {None}
    for file in *prefix.rglob("*.cmake"), *prefix.rglob("*.pc"):
        assert str(source.parent) not in file.read_text()


# GCC builds the consumer, whichever compiler built the library.
@pytest.mark.parametrize("language", ["C", "CXX"])
def test_find_package(prefix, variant, language, tmp_path):
    configure(CONSUMER, tmp_path, LANGUAGE=language, VERSION=VERSION, CMAKE_PREFIX_PATH=prefix)
    check_consumer(tmp_path, variant)


def test_a_later_version_is_not_found(prefix, tmp_path):
    with pytest.raises(AssertionError, match=f"version: {VERSION}"):
        configure(CONSUMER, tmp_path, LANGUAGE="C", VERSION=f"{MAJOR}.99", CMAKE_PREFIX_PATH=prefix)


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "static"])
@pytest.mark.parametrize("compiler", ["gcc -std=c11", "clang++ -std=c++11 -xc++"])
def test_pkg_config(prefix, variant, compiler, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_PATH", str(prefix / "lib/pkgconfig"))
    query = ["pkg-config", "--cflags", "--libs", f"lanewise = {VERSION}"]
    if shared:
        flags = [*shlex.split(run(*query)), f"-Wl,-rpath,{prefix}/lib"]
    else:
        flags = ["-l:liblanewise.a", "-Wl,--as-needed", *shlex.split(run(*query, "--static"))]
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run(*compiler.split(), *strict, CONSUMER / "main.c", "-o", tmp_path / "main", *flags)
    check_program(tmp_path / "main", variant, shared)


def test_static_library_needs_only_openmp(prefix, variant, tmp_path):
    """With no help from CMake or pkg-config, and whatever back ends it has."""
    compiler = variant.options.get("CMAKE_C_COMPILER", "gcc")
    flags = [f"-I{prefix}/include", prefix / "lib/liblanewise.a", "-lm"]
    flags += ["-fopenmp"] if variant.openmp else []
    run(compiler, CONSUMER / "main.c", "-o", tmp_path / "main", *flags)
    check_program(tmp_path / "main", variant, shared=False)


@pytest.mark.parametrize("language", ["C", "CXX"])
def test_add_subdirectory(source, language, tmp_path):
    build = source / f"build/parent-{language}"
    options = {"LANEWISE_SIMD": "OFF", "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    configure(CONSUMER, build, LANGUAGE=language, SUBDIRECTORY=source, **options)
    check_consumer(build, VARIANTS["gcc"])

    def flags_of(target):
        commands = read_compile_commands(build)
        (words,) = (words for name, words in commands.items() if f"/{target}.dir/" in name)
        return {word for word in words if word.startswith("-")}

    own = {"-c", "-o", "-ffast-math", "-Werror=float-equal", f"-I{build}/include"}
    assert flags_of("alone") == own | ({"-std=c99"} if language == "C" else set())
    for target in "with_lanewise", "with_lanewise_static":
        assert flags_of(target) - flags_of("alone") == {f"-I{source}/include"}

    cache = cache_of(build)
    assert cache["CMAKE_BUILD_TYPE"] == ""
    assert "CMAKE_INSTALL_LIBDIR" not in cache
    run("cmake", "--install", build, "--prefix", tmp_path)
    assert not list(tmp_path.iterdir())
