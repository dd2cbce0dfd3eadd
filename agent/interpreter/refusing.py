"""Stands in for a module's value that could neither be sent nor be made again. A call that uses it fails."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from ...calls.state import Unsent
from ...config.errors import BadInput

_OPERATIONS = """
    getattribute setattr call enter exit aenter aexit await bool len iter next aiter contains getitem setitem delitem
    eq ne lt le gt ge hash str repr format int float index fspath add radd sub rsub mul rmul matmul truediv and or
"""


class Refusals:
    def __init__(self) -> None:
        self.error: BadInput | None = None  # The call fails with this, even if it has caught it.

    def stand_in(self, unsent: Unsent) -> Any:
        kind = unsent.kind.partition(" ")[0]

        def refuse(*_: object, **__: object) -> NoReturn:
            advice = (
                "Use a multiprocessing.Manager" if kind.startswith("multiprocessing.") else "Set it in an initializer"
            )
            advice = "Open it with mode='r', and return results" if kind.startswith("numpy.") else advice
            self.error = BadInput(
                f"the call uses {unsent}, which is a {kind} and can't be pickled. "
                f"Importing its module may not make the same one. {advice}"
            )
            raise self.error

        module, _, name = kind.rpartition(".")
        members = {f"__{operation}__": refuse for operation in _OPERATIONS.split()}
        return type(name, (), members | {"__module__": module})()

    @contextlib.contextmanager
    def unnoticed(self) -> Iterator[None]:
        """pilotq's own look at a module is no use of its values."""
        before = self.error
        try:
            yield
        finally:
            self.error = before

    def check(self) -> None:
        if self.error:
            raise self.error

    def take(self) -> BadInput | None:
        error, self.error = self.error, None
        return error
