"""A table that keeps its cursor and scroll position when it is refilled."""

from collections.abc import Collection, Mapping, Sequence

from rich.text import Text
from textual.widgets import DataTable

from ...model.printable import plain, strip_codes

Cell = Text | str | int | None

_WIDEST, _FRAME_LINES = 200, 3


class Table(DataTable[Text]):
    """A table whose cells are shown as plain text, and never parsed as markup."""

    def __init__(self, title: str, *columns: str, optional: Collection[str] = ()) -> None:
        """An `optional` column is left out while all its cells are empty."""
        super().__init__(id=title.lower(), cursor_type="row", cursor_foreground_priority="renderable")
        self.border_title = title
        self._columns, self._optional = columns, optional
        self._widths: dict[str, int] = {}
        self._shown: dict[str, list[Text]] | None = None

    @property
    def chosen(self) -> str | None:
        """Returns the key of the row under the cursor."""
        return list(self._shown)[min(self.cursor_row, len(self._shown) - 1)] if self._shown else None

    def fill(self, rows: Mapping[str, Sequence[Cell]]) -> None:
        used = [
            number
            for number, title in enumerate(self._columns)
            if title not in self._optional or any(row[number] not in (None, "") for row in rows.values())
        ]
        texts = {key: [_text(row[number]) for number in used] for key, row in rows.items()}
        # Textual would measure the columns only when idle, and keep any cell that it had drawn too narrow by then.
        columns = zip([Text(self._columns[number]) for number in used], *texts.values(), strict=True)
        widths = {cells[0].plain: max(cell.cell_len for cell in cells) for cells in columns}
        fits = list(widths) == list(self._widths) and all(widths[title] <= self._widths[title] for title in widths)
        if self._shown is not None and list(texts) == list(self._shown) and fits:
            for key, row in texts.items():
                for column, cell, before in zip(widths, row, self._shown[key], strict=True):
                    if cell != before:
                        self.update_cell(key, column, cell)
        else:
            self._widths = widths
            self._refill(texts)
        self._shown = texts

    def _refill(self, texts: Mapping[str, list[Text]]) -> None:
        chosen, row_before, (x, y) = self.chosen, self.cursor_row, self.scroll_offset
        self.clear(columns=True)
        for title, width in self._widths.items():
            self.add_column(title, key=title, width=width)
        for key, row in texts.items():
            self.add_row(*row, key=key)
        self.move_cursor(row=self.get_row_index(chosen) if chosen and chosen in texts else row_before, scroll=False)
        self.scroll_to(x, y, animate=False)
        if self.has_class("fitted"):
            # A height of `auto` misses rows that were added while the table was hidden.
            self.styles.height = len(texts) + _FRAME_LINES


def _text(cell: Cell) -> Text:
    if isinstance(cell, Text):
        return cell
    if isinstance(cell, int):
        return Text(f"{cell:,}", justify="right")
    return Text(plain(" ".join(strip_codes(cell or "").split())[:_WIDEST]))
