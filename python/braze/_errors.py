"""The exception for everything that the library refuses."""

_STATUSES = ("ok", "invalid", "unsupported", "memory", "compiler", "device")
UNSUPPORTED = _STATUSES.index("unsupported")


class Error(RuntimeError):
    """A RuntimeError for what the library refuses.

    kind: "invalid", "unsupported", "memory", "compiler" or "device".
    line: in the parsed text, from 1; 0 where there is none.
    """

    def __init__(self, message: str, status: int = 1, line: int = 0) -> None:
        super().__init__(message)
        self.kind = _STATUSES[status]
        self.line = line
