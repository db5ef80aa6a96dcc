"""What Braze needs from each array library: a way to read its arrays, and to make new ones on each device."""

import ctypes
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from . import _core

CPU, CUDA = 1, 2
Sizes = tuple[int, ...]
Key = TypeVar("Key")
Item = TypeVar("Item")


class Lazy(dict[Key, Item]):
    """A dict that makes each item when it is first asked for."""

    def __init__(self, make: Callable[[Key], Item]) -> None:
        self.make = make

    def __missing__(self, key: Key) -> Item:
        return self.setdefault(key, self.make(key))


class Place(NamedTuple):
    """One library on one device. The extension reads the fields by position."""

    device_type: int
    device_index: int
    dtypes: Mapping[int, Any]
    empty: Callable[[Sizes, Sizes, Any], Any]  # sizes, strides in elements, dtype
    address: Callable[[Any], Any]  # of such an array: an int, or a DLPack capsule
    view: Callable[[Any, Sizes, Sizes, Any, int], Any]  # a base first, and last the bytes from its first element
    stream: Callable[[], int] = int
    changed: Callable[[Any], None] | None = None  # told of each array that a call wrote to


class Library(NamedTuple):
    places: Mapping[int, Place]  # by GPU; -1 is the CPU
    exchange: object  # DLPack's table of C functions, or None
    vet: Callable[[Any], Any]  # gives an array for that table, a DLPack capsule, or a description
    doubts: tuple[Callable[[Any], bool], ...] = ()  # with a table, only complex arrays and those in doubt are vetted


def dtype_code(dtype: object) -> int:
    """From a name, or from a dtype of any library; 0 for anything else."""
    return _core.dtype_named(str(dtype.__name__ if isinstance(dtype, type) else dtype).removeprefix("torch."))


def device_number(device: object) -> int:
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"the device must be cpu, cuda or cuda:N, not {device!r}")
    return -1 if kind == "cpu" else int(index or 0)


@dataclass(frozen=True)
class Spec:
    """An array without its data, for `explain` and `export`. Strides count elements, and default to row-major."""

    dtype: object
    shape: Sequence[int]
    device: object = "cpu"
    strides: Sequence[int] | None = None
    byte_offset: int = 0

    def _description(self) -> tuple[object, ...]:
        if not (dtype := dtype_code(self.dtype)):
            raise TypeError(f"there is no dtype {self.dtype!r}")
        packed = [*itertools.accumulate((max(size, 1) for size in self.shape[:0:-1]), operator.mul, initial=1)][::-1]
        strides, number = packed if self.strides is None else self.strides, device_number(self.device)
        return dtype, CPU if number < 0 else CUDA, max(number, 0), self.byte_offset, tuple(self.shape), tuple(strides)


@functools.cache
def load_nvrtc() -> None:
    """Loads the NVRTC of pip's CUDA packages, if they are installed, so that the library finds it by name."""
    for folder in sys.path:
        for path in sorted(Path(folder).glob("nvidia/*/lib/libnvrtc*.so.*")):
            if ".alt." not in path.name:
                ctypes.CDLL(str(path))


def gpu_or_cpu(number: int) -> tuple[int, int]:
    if number < 0:
        return CPU, 0
    load_nvrtc()
    return CUDA, number


def _in_bytes(strides: Sizes, dtype: Any) -> list[int]:
    return [stride * dtype.itemsize for stride in strides]


def _dtypes_of(module: Any) -> Mapping[int, Any]:
    return Lazy(lambda code: module.dtype(_core.dtype_name(code)))


def _numpy_place(number: int) -> Place:
    import numpy as np

    if number >= 0:
        raise TypeError("arrays on a GPU must be PyTorch's or CuPy's")

    def empty(sizes: Sizes, strides: Sizes, dtype: Any) -> Any:
        return np.ndarray(sizes, dtype, strides=_in_bytes(strides, dtype))

    def view(base: Any, sizes: Sizes, strides: Sizes, dtype: Any, offset: int) -> Any:
        base = np.from_dlpack(base) if hasattr(base, "__dlpack__") else np.asarray(base)
        address, read_only = base.__array_interface__["data"]
        interface = {"version": 3, "typestr": dtype.str, "shape": sizes, "data": (address + offset, read_only)}
        interface["strides"] = tuple(_in_bytes(strides, dtype))
        return np.asarray(type("View", (), {"__array_interface__": interface, "base": base})())

    return Place(CPU, 0, _dtypes_of(np), empty, np.ndarray.__dlpack__, view)


def _cupy_place(number: int) -> Place:
    cupy = sys.modules["cupy"]
    device = cupy.cuda.Device(number)

    def empty(sizes: Sizes, strides: Sizes, dtype: Any) -> Any:
        with device:
            return cupy.ndarray(
                sizes, dtype, cupy.cuda.alloc(math.prod(sizes) * dtype.itemsize), _in_bytes(strides, dtype)
            )

    def view(base: Any, sizes: Sizes, strides: Sizes, dtype: Any, offset: int) -> Any:
        return cupy.ndarray(sizes, dtype, base.data + offset, _in_bytes(strides, dtype))

    def stream() -> int:
        return int(cupy.cuda.get_current_stream(number).ptr)

    return Place(*gpu_or_cpu(number), _dtypes_of(cupy), empty, operator.attrgetter("data.ptr"), view, stream)


def _spec_place(number: int) -> Place:
    return NUMPY.places[-1]._replace(device_type=CPU if number < 0 else CUDA, device_index=max(number, 0))


def _vet_numpy_scalar(scalar: Any) -> Any:
    return sys.modules["numpy"].array(scalar).__dlpack__()


def _vet_cupy(array: Any) -> Any:
    """CuPy's capsule has negative strides divided as if they were unsigned, so such an array is described instead."""
    if min(array.strides, default=0) >= 0:
        return array.__dlpack__(stream=-1)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return dtype_code(array.dtype), CUDA, array.device.id, 0, array.shape, strides, array.data.ptr


NUMPY = Library(Lazy(_numpy_place), None, lambda array: array.__dlpack__(max_version=(1, 0)))
_CUPY = Library(Lazy(_cupy_place), None, _vet_cupy)
_SPECS = Library(Lazy(_spec_place), None, Spec._description)


def _library_of(kind: type | None) -> Library | None:
    """None for a type that is no array. The type None stands for a call without arrays."""
    if kind is None or kind is Spec:
        return _SPECS if kind else NUMPY
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if not hasattr(kind, "__dlpack__"):
        is_scalar = "numpy" in packages and hasattr(kind, "dtype") and not issubclass(kind, float | complex | str)
        return NUMPY._replace(vet=_vet_numpy_scalar) if is_scalar else None
    if "torch" in packages:
        from ._torch.tensors import LIBRARY

        return LIBRARY
    return _CUPY if "cupy" in packages else NUMPY


LIBRARIES: Mapping[type | None, Library | None] = Lazy(_library_of)


def place_like(like: object) -> Place:
    """Where results go when the call has no array to follow."""
    library = LIBRARIES[type(like)]
    if library is None:
        raise TypeError(f"`like` must be an array, not {type(like).__name__}")
    if isinstance(like, Spec):
        return library.places[device_number(like.device)]
    kind, index = like.__dlpack_device__()  # type: ignore[attr-defined]
    return library.places[index if kind == CUDA else -1]
