from collections.abc import Callable, Iterable
from typing import (
    Any,
    Literal,
    NoReturn,
    Self,
    SupportsFloat,
    SupportsIndex,
    final,
)

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise._ops.types import Array, Axis, DType, Pairing, RotationLike

__version__: str

@final
class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    @property
    def address(self) -> int: ...
    def numpy(self) -> NDArray[Any]: ...
    def as_strided(
        self,
        shape: Iterable[SupportsIndex],
        strides: Iterable[SupportsIndex],
        offset: SupportsIndex = 0,
    ) -> DeviceArray: ...
    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn: ...

@final
class Welford:
    def __new__(cls, axis: Axis = -1) -> Self: ...
    @property
    def axis(self) -> int | tuple[int, ...] | None: ...
    @property
    def count(self) -> int: ...
    @property
    def mean(self) -> NDArray[np.float64]: ...
    @property
    def m2(self) -> NDArray[np.float64]: ...
    @property
    def _moments(self) -> Array: ...
    def update(self, chunk: ArrayLike) -> Self: ...
    def merge(self, other: Welford) -> Self: ...
    def variance(self, correction: SupportsFloat = 0) -> NDArray[np.float64]: ...
    def rstd(self, eps: SupportsFloat = 1e-5) -> NDArray[np.float64]: ...

@final
class Rotation:
    def __new__(
        cls,
        dim: SupportsIndex,
        pairing: Pairing = "half",
        *,
        blocks: Iterable[SupportsIndex] | None = None,
        start: SupportsIndex = 0,
        length: SupportsIndex | None = None,
        output: Pairing | None = None,
    ) -> Self: ...
    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Self: ...
    @property
    def dim(self) -> int: ...
    @property
    def length(self) -> int: ...
    @property
    def start(self) -> int: ...
    @property
    def pairing(self) -> Pairing | None: ...
    @property
    def output(self) -> Pairing | None: ...
    @property
    def blocks(self) -> tuple[int, ...] | None: ...
    @property
    def matrix(self) -> NDArray[np.float64]: ...
    @property
    def _matrix_bytes(self) -> bytes: ...

# lanewise._ops declares the parameters of these.
def softmax(*args: Any, **kwargs: Any) -> Any: ...
def log_softmax(*args: Any, **kwargs: Any) -> Any: ...
def logsumexp(*args: Any, **kwargs: Any) -> Any: ...
def mean_var(*args: Any, **kwargs: Any) -> Any: ...
def layer_norm(*args: Any, **kwargs: Any) -> Any: ...
def rms_norm(*args: Any, **kwargs: Any) -> Any: ...
def add_layer_norm(*args: Any, **kwargs: Any) -> Any: ...
def add_rms_norm(*args: Any, **kwargs: Any) -> Any: ...
def group_norm(*args: Any, **kwargs: Any) -> Any: ...
def rope(*args: Any, **kwargs: Any) -> Any: ...
def rms_norm_rope(*args: Any, **kwargs: Any) -> Any: ...
def rope_tables(*args: Any, **kwargs: Any) -> Any: ...
def softmax_backward(
    out_gradient: ArrayLike,
    x: ArrayLike | None,
    y: ArrayLike | None,
    axis: Axis = -1,
    *,
    scale: SupportsFloat = 1.0,
    softcap: SupportsFloat | None = None,
    mask: ArrayLike | None = None,
    causal: bool = False,
    sink: ArrayLike | None = None,
    masked_rows: Literal["nan", "zero"] = "nan",
    mask_gradient: bool | Array = False,
    sink_gradient: bool | Array = False,
    dtype: DType = None,
    out: Array | None = None,
) -> tuple[Array, Array | None, Array | None]: ...
def log_softmax_backward(
    out_gradient: ArrayLike,
    x: ArrayLike | None,
    y: ArrayLike | None,
    axis: Axis = -1,
    *,
    scale: SupportsFloat = 1.0,
    softcap: SupportsFloat | None = None,
    mask: ArrayLike | None = None,
    causal: bool = False,
    sink: ArrayLike | None = None,
    masked_rows: Literal["nan", "zero"] = "nan",
    mask_gradient: bool | Array = False,
    sink_gradient: bool | Array = False,
    dtype: DType = None,
    out: Array | None = None,
) -> tuple[Array, Array | None, Array | None]: ...
def logsumexp_backward(
    out_gradient: ArrayLike,
    x: ArrayLike,
    axis: Axis = None,
    *,
    scale: SupportsFloat = 1.0,
    softcap: SupportsFloat | None = None,
    mask: ArrayLike | None = None,
    mask_gradient: bool | Array = False,
    dtype: DType = None,
    out: Array | None = None,
) -> tuple[Array, Array | None]: ...
def mean_var_backward(
    mean_gradient: ArrayLike | None,
    variance_gradient: ArrayLike | None,
    x: ArrayLike,
    axis: Axis = None,
    *,
    correction: SupportsFloat = 0,
    dtype: DType = None,
    out: Array | None = None,
) -> Array: ...
def layer_norm_backward(
    out_gradient: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-5,
    weight_offset: SupportsFloat = 0.0,
    stats: Welford | None = None,
    sum_gradient: ArrayLike | None = None,
    weight_gradient: bool | Array = False,
    bias_gradient: bool | Array = False,
    dtype: DType = None,
    out: Array | None = None,
) -> tuple[Array, Array | None, Array | None]: ...
def rms_norm_backward(
    out_gradient: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: SupportsFloat = 1e-6,
    weight_offset: SupportsFloat = 0.0,
    sum_gradient: ArrayLike | None = None,
    weight_gradient: bool | Array = False,
    dtype: DType = None,
    out: Array | None = None,
) -> tuple[Array, Array | None]: ...
def group_norm_backward(
    out_gradient: ArrayLike,
    x: ArrayLike,
    groups: SupportsIndex,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: SupportsFloat = 1e-5,
    weight_gradient: bool | Array = False,
    bias_gradient: bool | Array = False,
    dtype: DType = None,
    out: Array | None = None,
) -> tuple[Array, Array | None, Array | None]: ...
def rope_backward(
    out_gradient: ArrayLike,
    cos: ArrayLike,
    sin: ArrayLike,
    rotation: RotationLike = "half",
    *,
    per_pair: bool = False,
    positions: ArrayLike | None = None,
    dtype: DType = None,
    out: Array | None = None,
) -> Array: ...
def run_kernel(function: Callable[..., Any], /, **arguments: Any) -> Any: ...
def to_device(x: ArrayLike, device: str) -> DeviceArray: ...
def set_num_threads(n: SupportsIndex) -> None: ...
def get_library_info() -> dict[str, Any]: ...
def enumerate_devices() -> tuple[list[str], dict[str, str]]: ...
