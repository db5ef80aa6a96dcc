"""Functions that hold their weights: those of torch.export, and exported files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _core
from ._function import Compiled, Function
from ._interface import Interface


class Model(Function):
    """A Function that may hold weights and state (docs/models.md). `from_export` and `load` make models.

    It takes the arguments that it was exported with, by position or by name, and gives results nested as they were.
    A dataclass or a model's own kind of dict comes back as a plain dict.
    """

    def __init__(self, executable: _core.Handle, places: Sequence[str] = ()) -> None:
        self._interface = Interface.of(_core.notes(executable))
        super().__init__(Compiled(executable, self._interface, places=places))

    def _choose(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], like: Any = None
    ) -> tuple[Compiled, tuple[Any, ...]]:
        if not self._interface:
            return super()._choose(arguments, keywords, like)
        return self._compiled[0], self._interface.inputs(arguments, keywords)

    def _named(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._interface.parameters if self._interface else (), arguments, strict=False))

    def copy(self) -> "Model":
        """Another model with the same weights, in the same memory, and with fresh state: one for each thread."""
        return Model(_core.copy(self._compiled[0].executable), self._compiled[0].places)

    def reset(self, stream: int = 0) -> None:
        """Puts the state back as it was exported. On a GPU that is queued on the CUDA stream with this address."""
        _core.reset(self._compiled[0].executable, stream)


def from_export(program: Any, *, options: str = "") -> Model:
    """Takes a `torch.export.ExportedProgram`, with a copy of its weights. `parse` has the options.

    It raises an Error that lists every op that Braze cannot run, each with its line of the model's source.
    """
    from ._torch.exported import convert

    return Model(*convert(program, options))


def load(path: str | os.PathLike[str]) -> Model:
    """Opens an exported file, and maps its weights. It is code: trust it as you would a shared library."""
    file = Path(path)
    return Model(_core.open(os.fsencode(file)) if file.is_file() else _core.load(file.read_bytes()))
