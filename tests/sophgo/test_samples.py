"""The samples in docs/sophgo.md. This process has a simulator, and each shell is a user's."""

import ctypes
import os
import re
import subprocess

import numpy as np
from manual import ROOT, samples

import lanewise as lw
from tests.conformance import bounds
from tests.conformance.floats import F32

WHEEL = ROOT / "build/sophgo/tpu_mlir"
SDK = WHEEL / "cross_toolchains/ppl_compile/deps"
ON_THE_SIMULATOR, FOR_A_CARD = samples("docs/sophgo.md", "sh")
WARNINGS = "-Wall -Wextra -Werror"


def shell(script, folder):
    path = f"{folder}:{ROOT}/build/env/tools/bin:{os.environ['PATH']}"
    environment = {"PATH": path, "CMAKE_GENERATOR": "Ninja"}
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=environment, text=True)


def test_on_the_simulator():
    assert re.search(r"\[\[0\.0900\d+ +0\.2447\d+ +0\.6652\d+ *\]\]", shell(ON_THE_SIMULATOR, ROOT))


# Makes the runtime's descriptions of two buffers of `size` bytes.
CALLER = """
int call(int N, int C, int H, int W, unsigned long long output, unsigned long long input,
         unsigned size, const char *module) {
    static bm_handle_t handle;
    if (!handle && bm_dev_request(&handle, 0) != BM_SUCCESS)
        return -1;
    return channel_softmax(handle, module, N, C, H, W, bm_mem_from_device(output, size),
                           bm_mem_from_device(input, size));
}
"""
BM_SUCCESS, BM_ERR_PARAM = 0, 4


def test_from_c(tmp_path):
    (source,) = samples("docs/sophgo.md", "c")
    (tmp_path / "sample.c").write_text(source + CALLER)
    headers = f"-I{ROOT}/include -isystem {SDK}/runtime/bmlib/include"
    shell(f"cc {WARNINGS} {headers} -shared -fPIC sample.c {WHEEL}/lib/libbmlib.so.0", tmp_path)

    x = np.random.default_rng(0).standard_normal((2, 3, 4, 5), F32)
    source, output = (lw.to_device(array, "sophgo") for array in (x, np.zeros_like(x)))
    sample, module = ctypes.CDLL(tmp_path / "a.out"), os.environb[b"TPUKERNEL_FIRMWARE_PATH"]

    def call(shape=x.shape, output_address=output.address, input_address=source.address):
        addresses = map(ctypes.c_uint64, (output_address, input_address))
        return sample.call(*shape, *addresses, x.nbytes, module)

    for invalid in [
        {"shape": (-2, 3, -4, 5)},
        {"shape": (2**31 - 1,) * 4},
        {"shape": (2, 3, 4, 6), "input_address": output.address},
        {"input_address": 0},
        {"output_address": 2**60},
        {"input_address": source.address + 1},
        {"input_address": output.address + 4},
    ]:
        assert call(**invalid) == BM_ERR_PARAM, invalid
    assert call(shape=(2, 0, 4, 5)) == BM_SUCCESS
    assert not output.numpy().any()
    assert call() == BM_SUCCESS
    bounds.softmax(F32, x, axis=1).check(output.numpy())


# What the wheel lacks. The firmware has the names of the simulator's kernel API, and no code. `pip`
# takes its option to CMake, and compiles only the back end.
STAND_INS = rf"""
SDK=$PWD/sdk
cp -rs {SDK} $SDK
mkdir $SDK/chip/tpu_6_0/lib
nm -D --defined-only --just-symbols {WHEEL}/lib/libcmodel_bm1684x.so |
    grep -E '^tpu_\w+$' | sed 's/.*/void &(void) {{}}/' |
    aarch64-linux-gnu-gcc -xc -c - -o firmware.o
aarch64-linux-gnu-ar rc $SDK/chip/tpu_6_0/lib/libfirmware_core.a firmware.o

printf '#!/bin/sh\nexec aarch64-linux-gnu-gcc {WARNINGS} "$@"' > aarch64-none-linux-gnu-gcc
chmod +x aarch64-none-linux-gnu-gcc

pip() {{
    cmake -S $2 -B host ${{3/-Ccmake.define./-D}} -DLANEWISE_BMLIB={WHEEL}/lib/libbmlib.so.0 \
        -DLANEWISE_WERROR=ON -DLANEWISE_CUDA=OFF -DLANEWISE_OPENMP=OFF
    cmake --build host --target lanewise_sophgo
}}
"""


def test_both_sides_compile_for_a_card(tmp_path):
    for name in "CMakeLists.txt", "cmake", "include", "src":
        (tmp_path / name).symlink_to(ROOT / name)
    printed = shell(f"{STAND_INS}{FOR_A_CARD}readelf -hsW $LANEWISE_SOPHGO_MODULE", tmp_path)
    assert re.search(r"Machine: +AArch64", printed)
    assert re.search(r"GLOBAL .* \d+ lw_sophgo_channel_softmax$", printed, re.MULTILINE)
