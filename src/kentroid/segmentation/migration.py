"""Migration of saved models to the current format."""

import re
from typing import Any

# Format 2 spelled the levels of a numeric, boolean or date column in these canonical forms.
_TYPED_LEVEL_PATTERN = re.compile(r"-?[0-9.]+(e[+-]?[0-9]+)?|yes|no|[0-9]{4}-[0-9]{2}-[0-9]{2}.*")
_MAX_FRACTION = 10  # A column with larger values was not trained on a workbook's percentages.


def migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Add the parsing that format 2 implies. The keys of `content` that describe the inputs must be valid."""
    formats: dict[str, dict[str, Any]] = {}
    if content["kind"] != "documents":
        for column in content["numbers"]:
            if column["kind"] == "date":
                formats[column["name"]] = {"kind": "date", "date_order": "dmy"}
            elif column["kind"] == "number" and all(abs(cut) <= _MAX_FRACTION for cut in column["histogram"]["cuts"]):
                formats[column["name"]] = {"kind": "number", "percent_scale": "stored"}
        for column in content["categories"]:
            # Without the hint, levels such as "3+" and "Don't know" would be read as a number and a missing value.
            if not all(map(_TYPED_LEVEL_PATTERN.fullmatch, column["levels"])):
                formats[column["name"]] = {"kind": "text", "is_na_level": "NA" in column["levels"]}
    return content | {"formats": formats, "size_min": None, "size_max": None}
