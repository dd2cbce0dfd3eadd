"""Turns values into the text that the ledger's hashes hold."""

import json
from collections.abc import Mapping

from ...model import budget
from ...model.reasons import Reason

Fields = Mapping[str, str | float | Reason | None]  # None removes a field.

_REASON_FIELDS = ("reason", "lrm_reason")


def as_text(fields: Fields) -> dict[str, str | bool]:
    """Converts the fields to text. False marks a field to remove, because Lua's tables can't hold nil."""
    texts: dict[str, str | bool] = {}
    for name, value in fields.items():
        if isinstance(value, Reason):
            coded = value.to_wire()
            texts[name], texts[f"{name}_code"] = coded.pop("text"), json.dumps(coded)
        elif value is None:
            texts |= dict.fromkeys([name, f"{name}_code"] if name in _REASON_FIELDS else [name], False)
        elif name in budget.FIELDS:  # A thousandth of an hour is still some seconds.
            texts[name] = str(value).removesuffix(".0")
        else:
            texts[name] = value if isinstance(value, str) else format(round(value, 3), ".15g")
    return texts
