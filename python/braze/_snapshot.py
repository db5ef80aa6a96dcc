"""The state of an object that a traced function was given. Its attributes become constants of the program, so the trace
holds only while this stays equal."""

import enum
import gc
import types
from collections.abc import Iterable
from typing import Any

from ._arrays import LIBRARIES

# An array in an object cannot be an operand, but numbers can be read from it. Comparing all of a model's weights at
# each call would cost more than the call.
WATCHED_ELEMENTS = 4096
HEAP_TYPE = 1 << 9  # in a type's flags: it was made at run time, and so can change


def _data_in(namespace: Any) -> list[Any]:
    """A class's or a module's own values, without its code."""
    return [
        value
        for name, value in vars(namespace).items()
        if not (name.startswith("__") or callable(value) or isinstance(value, types.ModuleType))
    ]


class _Identity:
    """Compares as `is` does, which an array's own == does not."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.item is other.item


def _array_state(array: Any) -> tuple[Any, ...]:
    """Reading another library's elements could wait for a GPU. PyTorch counts its writes, outside inference mode."""
    contents = None
    if hasattr(array, "__array_interface__"):
        contents = array.flat[:WATCHED_ELEMENTS].tobytes()
    elif hasattr(array, "is_inference") and not array.is_inference():
        contents = array._version
    return _Identity(array), getattr(array, "shape", None), contents


def _look_at(item: Any) -> tuple[Any, Iterable[Any]]:
    """What tells this object from others, and the objects in it."""
    kind: Any = type(item)
    if isinstance(item, type):
        return item, [*item.__bases__, *_data_in(item)] if item.__flags__ & HEAP_TYPE else ()
    if isinstance(item, types.ModuleType):
        return (item, *map(_Identity, _data_in(item))), ()
    if isinstance(item, types.FunctionType):
        return item, (item.__closure__, item.__defaults__, item.__kwdefaults__)
    if isinstance(item, enum.Enum):
        return item, ()
    if LIBRARIES[kind]:
        return _array_state(item), ()
    parts = [*item.keys(), *item.values()] if isinstance(item, dict) else gc.get_referents(item)
    if kind.__eq__ is object.__eq__:
        return (item, len(parts)), parts
    is_value = isinstance(item, int | float | complex | str) or all(part is kind for part in parts)
    return (kind, repr(item) if is_value else len(parts)), parts


def snapshot(objects: list[Any]) -> list[Any]:
    """Equal for objects that hold equal things, to any depth. Global variables are not followed."""
    marks: list[Any] = []
    seen: dict[int, tuple[Any, Any]] = {}  # by address, which stays unique while the object is held here
    stack = [*objects]
    while stack:
        item = stack.pop()
        if id(item) not in seen:
            mark, parts = _look_at(item)
            seen[id(item)] = item, mark
            stack += parts
        marks.append(seen[id(item)][1])
    return marks
