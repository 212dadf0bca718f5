"""Options that override the reader's format detection."""

from dataclasses import dataclass

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter

WHITESPACE = " "  # As a separator, it matches any run of spaces and tabs.
NO_SEPARATOR = "\x1f"  # The ASCII unit separator does not occur in ordinary text, so each line is one field.

SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": WHITESPACE,
    "whitespace": WHITESPACE,
    "none": NO_SEPARATOR,
}


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to parse a file. Each option that is None is detected from the content.

    Attributes
    ----------
    sheet : str, int or None
        The name or one-based position of a worksheet.
    encoding : str or None
        The name of a Python text codec.
    separator : str or None
        The field separator: one ASCII character, or a key of `SEPARATOR_NAMES`.
    decimal : {".", ","} or None
        The decimal separator.
    header : bool or None
        Whether the table starts with a row of column names.
    date_order : {"dmy", "mdy"} or None
        The order of day and month in a column of dates that fit both orders.
    keep_totals : bool
        Whether rows that look like totals or footers are data.
    """

    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    date_order: str | None = None
    keep_totals: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(t"{Parameter('decimal')} must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(t"{Parameter('date_order')} must be 'dmy' or 'mdy', not {self.date_order!r}.")
        character = self.separator_character
        if character is not None and (len(character.encode()) != 1 or character in '"\r\n'):
            raise InputError(
                t"{Parameter('separator')} must be one ASCII character other than a quote or a line break, or one of "
                t"comma, semicolon, tab, pipe, space and none, not {self.separator!r}."
            )

    @property
    def separator_character(self) -> str | None:
        """`separator`, with a name such as "tab" resolved to its character."""
        return self.separator and SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
