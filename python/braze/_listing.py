"""A program as plain data, which can be compared and pickled, and still knows the line of each op."""

import itertools
from typing import Any

from . import _core

# Each entry is a kind and its fields. An operand is the position of an earlier entry.
Listing = tuple[tuple[Any, ...], ...]


def build_program(listing: Listing) -> _core.Handle:
    program = _core.create(None)
    values: list[int] = []
    numbers = itertools.count()
    for entry in listing:
        match entry:
            case "input", *declaration:
                values.append(_core.add_input(program, *declaration))
            case "constant", constant, _:
                values.append(_core.constant(program, constant))
            case "dtype", code:
                values.append(_core.scalar_type(program, code))
            case "op", name, operands, line:
                values.append(_core.add_op(program, name, [values[place] for place in operands], line))
            case "scan", combiner, (inputs, dim, reverse), line:
                scan = build_program(combiner), values[inputs], values[dim], values[reverse]
                values.append(_core.add_scan(program, *scan, line))
            case "extern", operands, like, draws, line:
                values.append(_core.add_extern(program, next(numbers), values[operands], values[like], draws, line))
            case "output", place:
                _core.add_output(program, values[place])
    return program
