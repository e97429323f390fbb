"""Runs clang-tidy, in parallel, on each file that a build compiles.

Usage: tidy.py CLANG_TIDY BUILD_FOLDER [OTHER_FILE...]

A kernel is compiled for every ISA and type. Checking each of those once, rather than each pair of
them, takes half as long.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def distinct(commands):
    """The commands that bring a file or, for that file, a definition not seen before."""
    seen = set()
    for command in commands:
        definitions = re.findall(r" -D(?!LW_VARIANT_NAME)\S+", command["command"])
        features = {(command["file"], definition) for definition in ["", *definitions]}
        if not features <= seen:
            seen |= features
            yield command


def openmp_arguments():
    """PyPI's clang-tidy has no omp.h, so it borrows GCC's, less an attribute that it lacks."""
    folder = subprocess.check_output(["cc", "-print-file-name=include"], text=True).strip()
    return [f"--extra-arg=-idirafter{folder}", "--extra-arg=-D__malloc__(deallocator)="]


def main(clang_tidy, build, *other_files):
    commands = list(distinct(json.loads(Path(build, "compile_commands.json").read_text())))
    for command in commands:  # GCC's own tuning, which Clang would reject
        command["command"] = re.sub(
            r"\S*-(mtune-ctrl=|param=|fno-ipa-|fno-partial-)\S+", "", command["command"]
        )
    for file in map(os.path.abspath, other_files):
        commands.append({"directory": os.getcwd(), "file": file, "command": f"cc -Iinclude {file}"})
    gcc_only_flags = "--extra-arg=-Wno-ignored-optimization-argument"
    tidy = [clang_tidy, "--quiet", gcc_only_flags, *openmp_arguments()]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        Path(folder, "compile_commands.json").write_text(json.dumps(commands))

        def check(file):
            return subprocess.run([*tidy, "-p", folder, file], capture_output=True, text=True)

        results = list(pool.map(check, sorted({command["file"] for command in commands})))
    failures = [result for result in results if result.returncode]
    for failure in failures:
        print(failure.stdout or failure.stderr)
    print(f"clang-tidy: {len(results)} files, {len(failures)} with findings")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
