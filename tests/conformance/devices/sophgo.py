"""A BM1684X or BM1688, or the vendor's simulator of one."""

from ..bounds import Leeway
from ..floats import BF16, F16, F32
from . import Device

DEVICE = Device(
    "sophgo",
    floats=(F32, F16, BF16),
    refuses=(
        r"^(mask|sink|causal|softcap|positions|stats|state): is given",
        r"is f64|needs f64 arithmetic",
        r"^sum_out: is b?f16|^x: for rows of 1638[34], needs more than",
        r"no logsumexp|^norm: is given|gradient|rope_tables",
    ),
    leeway=Leeway(statistics=F32, flushes=True),
    independent_rows=False,
    skips={"twice_the_least_possible_error": "statistics are summed in f32"},
    examples=15,
    thinning=8,
    max_elements=100_000,
)
