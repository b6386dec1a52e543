"""Numbers as spreadsheets write them, with a decimal point or comma, and never by guessing which."""

import re
from collections.abc import Iterable

from netmodel.errors import InputError
from netmodel.formats.tables.sheet import Sheet


def _written(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group}'\u2019\s]\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?")


_FORMS = {".": _written(".", ","), ",": _written(",", ".")}
_PLAIN = re.compile(r"\d{1,30}(?:\.\d{1,30})?(?:e[+-]\d\d)?")
_LONGEST = 64


def _readings(text: str) -> dict[str, float]:
    """The value of the text for each decimal mark that gives it one."""
    return {
        mark: float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))
        for mark, form in _FORMS.items()
        if len(text) <= _LONGEST and form.fullmatch(text)
    }


def is_number(text: str) -> bool:
    return bool(_readings(text))


class Numbers:
    """Reads the numbers of one file. `1,234` means what the file's other numbers show it to mean."""

    def __init__(self, sheet: Sheet, cells: Iterable[str]) -> None:
        self._cells = cells
        self._separator = sheet.separator
        self._marks: set[str] | None = None
        commas_in_cells = ('"' if sheet.separator == "," else ",") in sheet.text
        self._points_only = sheet.separator != ";" and not commas_in_cells

    def read(self, name: str, text: str, most: float) -> float:
        """A number from 0 to `most`."""
        value = float(text) if self._points_only and _PLAIN.fullmatch(text) else self._value(name, text)
        if not 0 <= value <= most:
            raise InputError(f"{name} {text!r} is not from 0 to {most:g}")
        return value

    def _value(self, name: str, text: str) -> float:
        if not (readings := _readings(text)):
            raise InputError(f"{name} {text!r:.40} is not a number" if text else f"{name} is missing")
        values = set(readings.values())
        if len(values) > 1:
            values = {readings[mark] for mark in self._decimal_marks(text)}
        if len(values) != 1:
            either = " or ".join(f"{value:.10g}" for value in sorted(readings.values()))
            raise InputError(f"{name} {text!r} could be {either}; drop the separator, or add a final 0")
        return values.pop()

    def _decimal_marks(self, text: str) -> set[str]:
        if self._marks is None:  # Few files need this second pass.
            self._marks = {mark for cell in self._cells if len(found := _readings(cell)) == 1 for mark in found}
        # With nothing else to go by, a point is decimal, except where spreadsheets use it for thousands.
        return self._marks or ({"."} if "." in text and self._separator != ";" else set())
