"""The JSON palette format. The field names of the schema are the JSON keys."""

import json
from typing import Annotated, Any

import msgspec

from kentroid.core.errors import InputError
from kentroid.core.formatting import escape_text
from kentroid.segmentation.saved_file import MAX_PALETTE_SIZE, PALETTE_FORMAT

PALETTE_VERSION = 1

_HexCode = Annotated[str, msgspec.Meta(pattern=r"\A#[0-9a-fA-F]{6}\Z")]


class PaletteSchema(msgspec.Struct, kw_only=True):
    format: str = PALETTE_FORMAT
    version: int = PALETTE_VERSION
    colours: Annotated[list[_HexCode], msgspec.Meta(min_length=1, max_length=MAX_PALETTE_SIZE)]
    error: Annotated[float, msgspec.Meta(ge=0, lt=500)]  # The largest distance between sRGB colors is 442.


def serialize_palette(schema: PaletteSchema) -> bytes:
    return json.dumps(msgspec.to_builtins(schema), indent=1).encode() + b"\n"


def validate_palette(content: dict[str, Any], file_name: str) -> PaletteSchema:
    version = content.get("version")
    if version != PALETTE_VERSION:
        raise InputError(
            f"{file_name} is a palette of format {escape_text(version, 20)}, and this version of kentroid reads format "
            f"{PALETTE_VERSION}. Upgrade kentroid to open it."
        )
    try:
        return msgspec.convert(content, PaletteSchema)
    except (msgspec.ValidationError, UnicodeError) as error:  # A lone surrogate in a key raises UnicodeError.
        raise InputError(
            f"The palette {file_name} is corrupt: {escape_text(error, 200)}. `colours` must be a list of 1 to "
            f"{MAX_PALETTE_SIZE:,} codes such as #1a2b3c, and `error` a number from 0 to 500."
        ) from error
