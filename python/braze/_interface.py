"""How a model's nested arguments and results map to a program's flat ones. It is kept as JSON, in the notes.

A tree is a leaf's number, or else a kind and its contents: ["tuple", trees], ["list", trees], ["dict", {key: tree}] or
["constant", value]. The notes have "parameters", with a tree for each name in order, and "results", a tree.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list}


def _entries(value: Any) -> Mapping[str, Any] | None:
    """A dataclass counts as a dict. Keys go by their text."""
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    return vars(value) if dataclasses.is_dataclass(value) else None


def _take(tree: Any, value: Any, place: str, leaves: dict[int, Any]) -> None:
    match tree:
        case int():
            leaves[tree] = value
        case "constant", constant:
            if not isinstance(value, type(constant)) or value != constant:
                raise ValueError(f"the model was exported with {place} = {constant!r}, and takes no other")
        case "dict", trees:
            if (entries := _entries(value)) is None or entries.keys() != trees.keys():
                raise TypeError(f"{place} must be a dict with the keys {', '.join(trees)}")
            for key, each in trees.items():
                _take(each, entries[key], f"{place}[{key!r}]", leaves)
        case _, trees:
            if not isinstance(value, list | tuple) or len(value) != len(trees):
                raise TypeError(f"{place} must be a sequence of {len(trees)}")
            for index, each in enumerate(trees):
                _take(each, value[index], f"{place}[{index}]", leaves)


def _build(tree: Any, leaves: Sequence[Any]) -> Any:
    match tree:
        case int():
            return leaves[tree]
        case "constant", constant:
            return constant
        case "dict", trees:
            return {key: _build(each, leaves) for key, each in trees.items()}
    return SEQUENCES[tree[0]](_build(each, leaves) for each in tree[1])


def tree_of(value: Any, leaves: Sequence[Any]) -> Any:
    """From a structure whose leaves are positions among these trees."""
    if isinstance(value, int):
        return leaves[value]
    if (entries := _entries(value)) is not None:
        return "dict", {key: tree_of(item, leaves) for key, item in entries.items()}
    if isinstance(value, list | tuple):
        return "list" if isinstance(value, list) else "tuple", [tree_of(item, leaves) for item in value]
    if value is None:
        return "constant", None
    raise TypeError(f"a model can take and give tuples, lists, dicts and dataclasses, but no {type(value).__name__}")


@dataclasses.dataclass(frozen=True)
class Interface:
    parameters: dict[str, Any]
    results: Any

    def notes(self) -> str:
        return json.dumps({"interface": vars(self)})

    @staticmethod
    def of(notes: bytes) -> "Interface | None":
        """None for notes of any other kind."""
        return Interface(**json.loads(notes)["interface"]) if notes.startswith(b'{"interface":') else None

    def inputs(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """An argument that is a constant may be left out."""
        given = dict(zip(self.parameters, arguments, strict=False))
        if len(given) < len(arguments) or keywords.keys() - (self.parameters.keys() - given.keys()):
            raise TypeError(f"the model takes {', '.join(self.parameters) or 'nothing'}, each once")
        leaves: dict[int, Any] = {}
        for name, tree in self.parameters.items():
            if name in given or name in keywords:
                _take(tree, given.get(name, keywords.get(name)), name, leaves)
            elif isinstance(tree, int) or tree[0] != "constant":
                raise TypeError(f"the model needs the argument {name}")
        return tuple(leaves[number] for number in range(len(leaves)))

    def __call__(self, results: Sequence[Any]) -> Any:
        return _build(self.results, results)
