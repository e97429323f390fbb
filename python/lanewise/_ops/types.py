"""Type aliases of the operators' parameters."""

from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from lanewise._core import Rotation


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


# Of the first operand's kind: a NumPy array or scalar, a DeviceArray or a torch tensor.
Array: TypeAlias = Any
Axis: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...] | list[int] | range | None
DType: TypeAlias = DTypeLike | TorchDType | None
Pairing: TypeAlias = Literal["half", "interleaved"]
RotationLike: TypeAlias = Pairing | Rotation | ArrayLike
