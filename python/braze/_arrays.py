"""What Braze needs from each array library: a way to read its arrays, and to make new ones on each device."""

import ctypes
import functools
import itertools
import math
import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from . import _core
from ._errors import UNSUPPORTED, Error

CPU, CUDA = 1, 2
LEGACY_STREAM = 1  # DLPack's name for CUDA's stream 0
PYTHON_TYPES: dict[type, str] = {float: "float64", int: "int64", complex: "complex128"}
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

    library: str
    device_type: int
    device_index: int
    dtypes: Mapping[int, Any]
    empty: Callable[[Sizes, Sizes, Any], Any]  # sizes, strides in elements, dtype
    address: Callable[[Any], Any]  # of such an array: an int, or a DLPack capsule
    view: Callable[[Any, Sizes, Sizes, Any, int], Any]  # a base first, and last the bytes from its first element
    stream: Callable[[], int] = int
    functional: bool = False  # its programs write last of all, and their caller keeps the arrays' versions
    capturing: Callable[[], bool] = bool

    def wait_for(self, array: Any, hand_over: Callable[[Any, int], object]) -> None:
        """For another library's array. A stream that is being captured cannot wait for work outside the capture."""
        if not self.capturing():
            hand_over(array, self.stream() or LEGACY_STREAM)


class Library(NamedTuple):
    """The extension reads the fields by position."""

    name: str
    places: Mapping[int, Place]  # by GPU; -1 is the CPU
    export: Callable[[Any], Any]  # gives a DLPack capsule, or a description of memory that may be written to
    exchange: object = None  # DLPack's table of C functions, which then serves in place of `export`
    # With a table, only complex arrays are vetted, and those for which one of these attributes or functions is true.
    doubts: tuple[str | Callable[[Any], bool], ...] = ()
    hollow: Callable[[Any], bool] | None = None  # one more doubt, for low addresses alone: that the array has no memory
    vet: Callable[[Any], Any] | None = None  # raises, or gives the array, or a copy for the call to use
    vet_writes: Callable[[list[Any], bytes], None] | None = None  # with a copy: the inputs, and which are written to
    changed: Callable[..., None] | None = None  # told of each array that a call wrote to, and of its copy if it has one
    hand_over: Callable[[Any, int], object] | None = None  # makes that stream wait for the array
    default_dtype: Callable[[], Any] | None = None  # of floats, where it is not always float32


def dtype_code(dtype: object) -> int:
    """From a name, from a dtype of any library, or from one of Python's types of number; 0 for anything else."""
    name = PYTHON_TYPES.get(dtype, dtype.__name__) if isinstance(dtype, type) else str(dtype)
    return _core.dtype_named(name.removeprefix("torch."))


def device_number(device: object) -> int:
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"the device must be cpu, cuda or cuda:N, not {device!r}")
    return -1 if kind == "cpu" else int(index or 0)


@dataclass(frozen=True)
class Spec:
    """An array without its data, for `explain` and `export`.

    dtype: of any library, or its name, or a short name that counts bits, such as "bf16" or "i8".
    device: "cpu", "cuda" or "cuda:N".
    strides: in elements; row-major by default.
    byte_offset: from an aligned address.
    """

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


def name_library_folders() -> None:
    """Those of pip's cuBLASLt, cuDNN and oneDNN. They are large, so the library opens one only when it needs it."""
    folders = [path for folder in sys.path for path in Path(folder).absolute().glob("nvidia/cu*/lib")]
    os.environ.setdefault("BRAZE_LIBRARY_PATH", os.pathsep.join(map(str, [*folders, Path(sys.prefix, "lib")])))


def nvrtc_files() -> list[Path]:
    """NVRTC and its built-ins in pip's CUDA packages. Of two with one name, that which is first on the path counts."""
    found: dict[str, Path] = {}
    for folder in sys.path:
        for path in sorted(Path(folder).absolute().glob("nvidia/*/lib/libnvrtc*.so.*")):
            if ".alt." not in path.name:
                found.setdefault(path.name, path)
    return [*found.values()]


@functools.cache
def load_nvrtc() -> None:
    """Each major version has a name of its own, and the library then opens the newest that the driver can use."""
    for path in nvrtc_files():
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
        if len(sizes) < 2 and strides in ((), (1,)):
            return np.empty(sizes, dtype)
        return np.ndarray(sizes, dtype, strides=_in_bytes(strides, dtype))

    def view(base: Any, sizes: Sizes, strides: Sizes, dtype: Any, offset: int) -> Any:
        base = np.from_dlpack(base) if hasattr(base, "__dlpack__") else np.asarray(base)
        address, read_only = base.__array_interface__["data"]
        interface = {"version": 3, "typestr": dtype.str, "shape": sizes, "data": (address + offset, read_only)}
        interface["strides"] = tuple(_in_bytes(strides, dtype))
        return np.asarray(type("View", (), {"__array_interface__": interface, "base": base})())

    return Place("numpy", CPU, 0, _dtypes_of(np), empty, np.ndarray.__dlpack__, view)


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

    def capturing() -> bool:
        return stream() != 0 and bool(cupy.cuda.get_current_stream(number).is_capturing())

    address = operator.attrgetter("data.ptr")
    return Place("cupy", *gpu_or_cpu(number), _dtypes_of(cupy), empty, address, view, stream, capturing=capturing)


def _spec_place(number: int) -> Place:
    return NUMPY.places[-1]._replace(device_type=CPU if number < 0 else CUDA, device_index=max(number, 0))


def export_any(array: Any) -> Any:
    try:
        return array.__dlpack__(max_version=(1, 0))
    except TypeError:  # the protocol's way to learn that a producer is older than its version 1
        return array.__dlpack__()


def _export_numpy(array: Any) -> Any:
    try:
        return array.__dlpack__(max_version=(1, 0))
    except BufferError as error:
        cause = error if array.dtype.isnative else "its byte order is not this machine's; convert it with astype"
        raise Error(f"Braze cannot take this array of {array.dtype}: {cause}", UNSUPPORTED) from None


_CODES: Mapping[Any, int] = Lazy(dtype_code)


def _describe_cupy(array: Any) -> Any:
    """CuPy's capsule divides negative strides as if they were unsigned, and names no GPU for managed memory."""
    dtype, size, memory, strides = _CODES[array.dtype], array.itemsize, array.data, array.strides
    if not dtype or math.gcd(size, *strides) != size:
        cause = "its strides are not whole elements" if dtype else "the dtype is unsupported"
        raise Error(f"Braze cannot take this array of {array.dtype}: {cause}", UNSUPPORTED)
    return dtype, CUDA, memory.device_id, 0, array.shape, tuple([stride // size for stride in strides]), memory.ptr


def _hand_over(array: Any, stream: int) -> object:
    return array.__dlpack__(stream=stream)


def _hand_over_cupy(array: Any, stream: int) -> object:
    with array.device:
        return _hand_over(array, stream)


def _refuse_subclass(array: Any) -> None:
    raise TypeError(
        f"a {type(array).__name__} has an arithmetic of its own, which Braze would ignore; "
        "pass np.asarray of it if its plain values are meant"
    )


NUMPY = Library("numpy", Lazy(_numpy_place), _export_numpy)
_OTHER = Library("other", NUMPY.places, export_any, hand_over=_hand_over)
_CUPY = Library("cupy", Lazy(_cupy_place), _describe_cupy, hand_over=_hand_over_cupy)
_SPECS = Library("specs", Lazy(_spec_place), Spec._description)


def _numpy_library(np: Any, kind: type) -> Library | None:
    if issubclass(kind, np.generic):
        return None if issubclass(kind, float | complex | str) else NUMPY._replace(vet=np.array)
    # Masks, matrices and units replace one of these two.
    plain = all(getattr(kind, name) is getattr(np.ndarray, name) for name in ("__mul__", "__array_ufunc__"))
    return NUMPY if plain else NUMPY._replace(vet=_refuse_subclass)


def _library_of(kind: type | None) -> Library | None:
    """None for a type that is no array. The type None stands for a call without arrays."""
    if kind is None or kind is Spec:
        return _SPECS if kind else NUMPY
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "numpy" in packages and issubclass(kind, (np := sys.modules["numpy"]).ndarray | np.generic):
        return _numpy_library(np, kind)
    if not hasattr(kind, "__dlpack__"):
        return None
    if "torch" in packages:
        from ._torch.tensors import LIBRARY

        return LIBRARY
    return _CUPY if "cupy" in packages else _OTHER


LIBRARIES: Mapping[type | None, Library | None] = Lazy(_library_of)


def place_like(like: Any) -> Place:
    """Where results go when the call has no array to follow."""
    library = LIBRARIES[type(like)]
    if library is None:
        raise TypeError(f"`like` must be an array, not {type(like).__name__}")
    if isinstance(like, Spec):
        return library.places[device_number(like.device)]
    kind, index = (CUDA, like.device.id) if library is _CUPY else like.__dlpack_device__()
    return library.places[index if kind == CUDA else -1]
