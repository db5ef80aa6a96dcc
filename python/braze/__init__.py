"""Braze, a just-in-time tensor fusion compiler.

Every op in docs/ops.md is a function here too (`braze.exp`, `braze.softmax`), for use inside `@braze.jit`.
"""

import importlib as _importlib
import typing as _typing

from . import _arrays, _core, _ops, _random, _tracing
from ._arrays import Spec
from ._errors import Error
from ._function import Function, Plan, parse
from ._jit import jit
from ._model import Model, from_export, load
from ._random import Generator, Random, Shard, manual_seed
from ._report import Report, reports
from ._tracing import Value, associative_scan

__all__ = [
    "Error", "Function", "Generator", "Model", "Plan", "Random", "Report", "Shard", "Spec", "Value", "associative_scan",
    "cache", "doctor", "from_export", "jit", "load", "manual_seed", "parse", "reports",
]  # fmt: skip
__version__ = _core.VERSION

_core.setup(Error, _arrays.LIBRARIES, _random.DEFAULT._draws)


def doctor() -> str:
    """Says what was found (driver, NVRTC, C compiler, cache) and how to mend what was not."""
    _arrays.load_nvrtc()
    return _core.doctor()


def cache(clear: bool = False) -> str:
    """Describes the kernel cache on disk, after emptying it if `clear`."""
    return _core.cache(bool(clear))


def __getattr__(name: str) -> _typing.Any:
    return _importlib.import_module(".numpy", __name__) if name == "numpy" else _tracing.op_function(name)


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in _ops.forms() if name.isidentifier() and name[0] != "_")])


_arrays.name_library_folders()
