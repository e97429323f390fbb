"""`info`, which starts no device's runtime until the devices are read."""

from collections.abc import Callable
from typing import Any, TypedDict, cast

from lanewise import _core


class Info(TypedDict):
    version: str
    isa: str
    isas: list[str]
    threads: int
    library: str
    devices: list[str]
    unavailable: dict[str, str]


_DEVICE_KEYS = ("devices", "unavailable")


def _load_devices_before(method: Callable[..., Any]) -> Any:
    def call(self: "_LazyInfo", *args: Any, **kwargs: Any) -> Any:
        for operand in self, *args:
            if isinstance(operand, _LazyInfo):
                operand.load_devices()
        return method(self, *args, **kwargs)

    return call


class _LazyInfo(dict[str, Any]):
    """A dict whose _DEVICE_KEYS hold None until a method could expose their values."""

    def load_devices(self) -> None:
        if pending := [key for key in _DEVICE_KEYS if dict.get(self, key, key) is None]:
            values = dict(zip(_DEVICE_KEYS, _core.enumerate_devices(), strict=True))
            self.update({key: values[key] for key in pending})

    def __getitem__(self, key: str) -> Any:
        if key in _DEVICE_KEYS:
            self.load_devices()
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Any:
        """Overriding this makes dict(info), info.copy() and `|` go through __getitem__."""
        return super().__iter__()

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    items = _load_devices_before(dict.items)
    values = _load_devices_before(dict.values)
    pop = _load_devices_before(dict.pop)
    popitem = _load_devices_before(dict.popitem)
    setdefault = _load_devices_before(dict.setdefault)
    __eq__ = _load_devices_before(dict.__eq__)
    __ne__ = _load_devices_before(dict.__ne__)
    __repr__ = _load_devices_before(dict.__repr__)


def info() -> Info:
    """A dict that describes the library in this process.

    version      The release.
    isa          The instruction set in use. LANEWISE_ISA overrides the choice.
    isas         All that can run here, best first.
    threads      The most that a call uses.
    library      The path of the shared C library, for ctypes and the like.
    devices      Where `to_device` can put arrays.
    unavailable  For each other kind of device, why it is off.

    Reading one of the last two, or the whole dict, starts the devices' runtimes.
    """
    return cast(Info, _LazyInfo(_core.get_library_info() | dict.fromkeys(_DEVICE_KEYS)))
