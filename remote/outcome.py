"""How a command ended."""

from typing import NamedTuple

NOT_FOUND = 127
_MESSAGE_CHARACTERS = 1000


class Outcome(NamedTuple):
    """How a command ended. A signal gives 128 plus its number and a missing program 127, as in a shell."""

    status: int
    stdout: str
    stderr: str

    def words(self) -> str:
        """Returns the command's output, shortened for a message."""
        said = "\n".join(text.strip()[:_MESSAGE_CHARACTERS] for text in (self.stderr, self.stdout) if text.strip())
        return said or f"exit status {self.status}, and no output"
