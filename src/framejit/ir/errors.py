"""The two ways in which building a graph stops."""


class Unsupported(Exception):
    """This piece of the program cannot go into a graph, so CPython has to run it: a graph break.

    `reason` is an id in `framejit.break_reasons`, and `detail` is a sentence in the user's terms.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"[{reason}] {detail}")
        self.reason = reason
        self.detail = detail


class InvalidGraph(Exception):
    """A graph breaks the IR's rules: a fault of the compiler, or a damaged file."""
