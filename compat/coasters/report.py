"""Errors and notices that point at a line of the file."""

from dataclasses import dataclass, field

from ...config.errors import BadInput


@dataclass
class Report:
    file: str
    lines: list[tuple[int, str]] = field(default_factory=list)

    def error(self, line: int, message: str) -> BadInput:
        return BadInput(f"{self.file}:{line}: {message}")

    def note(self, line: int, message: str) -> None:
        self.lines.append((line, message))

    def notices(self) -> list[str]:
        return [f"{self.file}:{line}: {message}" for line, message in sorted(self.lines, key=lambda note: note[0])]


def shown(text: str) -> str:
    """Returns text from the file, shortened and quoted so that it is safe to print."""
    return repr(text if len(text) <= 80 else text[:80] + "...")
