"""The library's op table, as Python sees it."""

import ast
import functools
import itertools
from typing import Any, NamedTuple

from . import _core

REQUIRED = object()


class Form(NamedTuple):
    """One row of the table."""

    family: str
    names: str
    operands: str
    dtypes: str

    @property
    def parameters(self) -> list[tuple[str, str, Any]]:
        """Each one's type, name and default."""
        parameters = []
        for operand in self.operands.split(", "):
            declaration, _, default = operand.partition("=")
            kind, name = declaration.split(" ")
            parameters.append((kind, name, ast.literal_eval(default) if default else REQUIRED))
        return parameters


@functools.cache
def forms() -> dict[str, list[Form]]:
    table: dict[str, list[Form]] = {}
    for index in itertools.count():
        if (row := _core.op_at(index)) is None:
            break
        form = Form(*row)
        for name in form.names.split():
            table.setdefault(name, []).append(form)
    return table


def is_in_place(name: str) -> bool:
    if name.startswith("__i"):
        return f"__{name[3:]}" in forms()
    return name.endswith("_") and not name.endswith("__")


def forms_of(name: str) -> list[Form]:
    """An in-place or foreach op has the forms of the plain one."""
    name = name.removeprefix("aten::").removeprefix("_foreach_")
    return forms().get(name) or forms().get(name.removesuffix("_"), [])
