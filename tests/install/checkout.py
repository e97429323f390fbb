"""What the tests read from the checkout, and how they run commands."""

import json
import re
import shlex
import subprocess

from manual import ROOT

VERSION = re.search(r'LW_VERSION "(.+)"', (ROOT / "include/lanewise.h").read_text())[1]


def run(*command, **options):
    """The output and the messages of a command, which must succeed."""
    words = list(map(str, command))
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout}"
    return done.stdout


def configure(source, build, **options):
    run("cmake", "-S", source, "-B", build, *(f"-D{key}={value}" for key, value in options.items()))


def read_compile_commands(build):
    """The words of each object file's command."""
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = [shlex.split(entry["command"]) for entry in entries]
    return {words[words.index("-o") + 1]: words for words in commands}


def cache_of(build):
    """The entries of a CMake tree's cache."""
    text = (build / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(\w+):\w+=(.*)$", text, re.MULTILINE))


def needed_by(binary):
    """The shared libraries that a file names."""
    return re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "--dynamic", binary))
