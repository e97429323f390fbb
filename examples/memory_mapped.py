"""LayerNorm of one row that need not fit in memory, in two sweeps over a memory-mapped file."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import lanewise as lw

CHUNK = 1 << 20


def chunks(length: int) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, length, CHUNK)]


def normalise(x: NDArray[np.float32], out: NDArray[np.float32]) -> lw.Welford:
    stats = lw.Welford()
    for chunk in chunks(len(x)):
        stats.update(x[chunk])
    for chunk in chunks(len(x)):
        lw.layer_norm(x[chunk], stats=stats, out=out[chunk])
    return stats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=20_000_003, help="of the row")
    length = parser.parse_args().length

    with tempfile.TemporaryDirectory() as folder:
        x, y = (np.memmap(Path(folder, name), np.float32, "w+", shape=length) for name in "xy")
        # Each chunk has its own mean, so large that sums of squares in f32 would lose the variance.
        random = np.random.default_rng(0)
        for i, chunk in enumerate(chunks(length)):
            x[chunk] = random.normal(10_000 + i, 3, len(x[chunk]))

        stats = normalise(x, y)
        print(f"{stats.count} values, with mean {stats.mean} and variance {stats.variance()}")

        # The same by the definition, in f64.
        mean = x.mean(dtype=np.float64)
        variance = (
            sum(np.square(x[c].astype(np.float64) - mean).sum() for c in chunks(length)) / length
        )
        for chunk in chunks(length):
            expected = (x[chunk].astype(np.float64) - mean) / np.sqrt(variance + 1e-5)
            np.testing.assert_allclose(y[chunk], expected, rtol=2e-6, atol=2e-6)
        print("The file matches LayerNorm of the whole row.")


if __name__ == "__main__":
    main()
