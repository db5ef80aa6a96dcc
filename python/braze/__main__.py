"""`braze` and `python -m braze`: becomes the native command, which lies beside the extension."""

import argparse
import os
import signal
import sys
from pathlib import Path

from . import _core
from ._arrays import nvrtc_files
from ._model import from_export


def _export_model(words: list[str]) -> None:
    """The native command cannot read PyTorch's archives."""
    import torch

    parser = argparse.ArgumentParser("braze export")
    parser.add_argument("model")
    parser.add_argument("--out", required=True)
    parser.add_argument("--target", action="append")
    parser.add_argument("--options", default="")
    given = parser.parse_args(words)
    try:
        with open(given.model, "rb") as file:
            program = torch.export.load(file)
        if not program.example_inputs:
            raise ValueError("it was saved without example inputs")
        model, (arguments, keywords) = from_export(program, options=given.options), program.example_inputs
        model.export(given.out, model._named(arguments) | keywords, targets=given.target)
    except Exception as error:  # PyTorch's reader raises many kinds
        sys.exit(f"braze: {given.model}: {error}")


def main() -> None:
    if sys.argv[1:2] == ["export"] and any(word.endswith(".pt2") for word in sys.argv[2:3]):
        return _export_model(sys.argv[2:])
    folders = [os.environ.get("LD_LIBRARY_PATH"), *dict.fromkeys(str(path.parent) for path in nvrtc_files())]
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and the command would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    environment = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    os.execve(Path(_core.__file__).with_name("braze"), ["braze", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
