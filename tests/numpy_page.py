"""Writes the list of functions in docs/numpy.md, from the table."""

import textwrap
from pathlib import Path

import numpy as np

from braze.numpy import _array, _scope, _ufuncs

PAGE = Path(__file__).parents[1] / "docs/numpy.md"
HEADING = "## Functions\n"


def page():
    functions = {
        each for each in (*_array.HANDLERS, *_scope.MAKERS) if getattr(each, "__module__", "").startswith("numpy")
    }
    lists = {
        "Ufuncs, with `out`, `where`, `dtype` and `outer`": ["matmul", *_ufuncs.UFUNCS],
        "With `reduce` too": [ufunc.__name__ for ufunc in _ufuncs.JOINS],
        "With `accumulate` and `at`": [ufunc.__name__ for ufunc, join in _ufuncs.JOINS.items() if join[1]],
        "Functions": [("linalg." if each is np.linalg.norm else "") + each.__name__ for each in functions],
        "Methods": [*_array.METHODS, *_array.OWN_METHODS, "conj"],
    }
    paragraphs = (textwrap.fill(f"**{title}:** {', '.join(sorted(names))}.", 120) for title, names in lists.items())
    return PAGE.read_text().partition(HEADING)[0] + HEADING + "".join(f"\n{each}\n" for each in paragraphs)


if __name__ == "__main__":
    PAGE.write_text(page())
