"""Prints docs/python.md from the docstrings."""

import inspect
from pathlib import Path

import braze

PAGE = Path(__file__).parents[1] / "docs/python.md"
HEAD = """# Python

`make docs` makes this page from the docstrings. Every [op](ops.md) is also a function of `braze`, for use under `jit`.
[Getting started](getting-started.md) has examples, and the options of `torch.compile`.
"""
MADE_BY_BRAZE = {
    "Error",
    "Function",
    "Model",
    "Plan",
    "Report",
    "Value",
}  # so their constructors are no part of the interface


def call_of(name, function):
    def shown(parameter):
        default = ... if isinstance(parameter.default, braze.Generator) else parameter.default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [shown(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def entry(level, title, thing):
    assert thing.__doc__, f"{title} has no docstring"
    lines = []
    for line in inspect.cleandoc(thing.__doc__).splitlines():
        name, colon, rest = line.partition(": ")
        lines.append(f"- `{name}`: {rest}" if colon and name.isidentifier() and lines else line.replace("    ", "  "))
    return f"\n{'#' * level} `{title}`\n\n" + "\n".join(lines) + "\n"


def members_of(kind):
    for name, member in vars(kind).items():
        if isinstance(member, property) and not name.startswith("_"):
            yield entry(3, f"{kind.__name__}.{name}", member)
        elif inspect.isfunction(member) and member.__name__ == name and not name.startswith("_"):
            yield entry(3, call_of(f"{kind.__name__}.{name}", member), member)


def page():
    text = HEAD
    for name in sorted(braze.__all__, key=lambda name: (name[0].isupper(), name)):
        thing = getattr(braze, name)
        text += entry(2, name if name in MADE_BY_BRAZE else call_of(name, thing), thing)
        text += "".join(members_of(thing)) if inspect.isclass(thing) else ""
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
