"""`braze` and `python -m braze`: becomes the native command, which lies beside the extension."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _core
from ._arrays import nvrtc_files


def main() -> NoReturn:
    folders = [os.environ.get("LD_LIBRARY_PATH"), *dict.fromkeys(str(path.parent) for path in nvrtc_files())]
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and the command would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    environment = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    os.execve(Path(_core.__file__).with_name("braze"), ["braze", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
