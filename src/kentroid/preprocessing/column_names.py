"""What the name of a column suggests about its content."""

import re

# These patterns match the output of `normalize_column_name`.
_PRICE_NAME_PATTERN = (
    r"(price|preis|prix|precio|prezzo)s?\b"
    r"|\b(cost|fee|fare|charge|msrp|mrp|tariff|premium|rent|amount|payment|paid|spend|subscription|usd|eur|gbp)s?\b"
)


def normalize_column_name(name: str) -> str:
    """Return `name` as lowercase words: "customerId" becomes "customer id", and "Order#" becomes "order no"."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("#", " no")
    return " ".join(re.findall(r"[^\W_]+", spaced_name)).lower()


def is_price_name(name: str) -> bool:
    return re.search(_PRICE_NAME_PATTERN, normalize_column_name(name)) is not None
