"""Read a saved model or palette and identify its format, without importing either schema."""

import json
import os
from pathlib import Path
from typing import Any

from kentroid.core.errors import InputError
from kentroid.core.formatting import escape_text
from kentroid.core.types import PathLike

MODEL_FORMAT = "kentroid-model"
PALETTE_FORMAT = "kentroid-palette"
MAX_PALETTE_SIZE = 4096

# A large file that is not JSON is rejected from its first bytes.
_PREFIX_BYTES = 4096
_MAX_OPENING_BRACE_OFFSET = 256


def read_saved_file(path: PathLike) -> dict[str, Any]:
    """Parse a file whose "format" is `MODEL_FORMAT` or `PALETTE_FORMAT`.

    Unlike msgspec's parser, `json` accepts the byte order marks and UTF-16 that text editors write.
    """
    name = os.fspath(path)
    content = None
    try:
        with Path(path).expanduser().open("rb") as file:
            prefix = file.read(_PREFIX_BYTES)
            if b"{" in prefix[:_MAX_OPENING_BRACE_OFFSET]:
                content = json.loads(prefix + file.read())
    except OSError as error:
        raise InputError(f"The model {name!r} cannot be read: {error.strerror}. Check its path.") from error
    except (ValueError, RecursionError) as error:
        if MODEL_FORMAT.encode() in prefix:
            raise create_corruption_error(name, "it is not valid JSON") from error
    if not isinstance(content, dict) or content.get("format") not in (MODEL_FORMAT, PALETTE_FORMAT):
        raise InputError(f"{name} is not a kentroid model. Use a file that `kentroid cluster FILE --save` wrote.")
    return content


def create_corruption_error(file_name: str, reason: object) -> InputError:
    return InputError(
        f"The model {file_name} is corrupt: {escape_text(reason, 200)}. Restore it from a backup, or fit it again."
    )
