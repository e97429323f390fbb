"""Builds the C side of a contender on first use, and gives access to the C library."""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "bench"
ONEDNN = Path(os.environ.get("ONEDNN") or BUILD / "onednn").absolute()

libc = ctypes.CDLL(None, use_errno=True)


def load(source: Path, *flags: str) -> ctypes.CDLL:
    compiler = os.environ.get("CC", "cc")
    command = [compiler, "-O2", "-Wall", "-Wextra", "-fPIC", "-shared", str(source), *flags]
    digest = hashlib.sha256(repr(command).encode() + source.read_bytes()).hexdigest()
    library = BUILD / "lib" / f"{source.stem}-{digest[:12]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", str(unfinished)], check=True)
        unfinished.rename(library)
    return ctypes.CDLL(str(library))
