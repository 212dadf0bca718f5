"""Corruption of files and JSON documents, for fuzzing and for tests of validation."""

import io
import json
import re
import zipfile

from support.random_data import EXTREME_FLOATS

# fmt: off
_INSERTED_TOKENS = [
    b'"', b'""', b",", b";", b"\t", b"\n", b"\r", b"\r\n", b"\0", b"\xff", b"\xff" * 4, b"\0" * 8, b"\xef\xbb\xbf",
    b" ", b"-", b"#", b"{", b"}", b"[", b"]", b"\\", b"null", b"1e999", b"9" * 12, b"\nTotal,1\n", b"\xff\xff\xff\x7f",
]
_JSON_VALUES = [
    None, True, False, 0, 1, -1, 2, 2**31, 2**53 - 1, 10**30, 10**400, 0.5, "", "x", "*", "^.*$", "\ud800", "nan",
    [], {}, [[]], [None], {"": {}}, ["a", "a"], [1, "a"], "date", "boolean", "number", "places", *EXTREME_FLOATS,
]
# fmt: on
_XML_VALUES = [b"", b"-1", b"A0", b"A1", b"ZZ99999", b"XFD1048576", b"1e308", b"99999999", b"9" * 20]


def corrupt_each_field(path, invalid_value):
    """Rewrite the JSON file at `path` with `invalid_value` in one field at a time, and yield that field's key."""
    original_text = path.read_text()
    for *parent_keys, key in _list_field_paths(json.loads(original_text)):
        document = json.loads(original_text)
        container = document
        for parent_key in parent_keys:
            container = container[parent_key]
        container[key] = invalid_value
        path.write_text(json.dumps(document))
        yield key


def corrupt_bytes(rng, content):
    """Replace, insert, delete or repeat a few bytes. Half of the edits are near an end, where metadata is stored."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        edge_distance = rng.randrange(min(len(content), 150) + 1)
        offset = rng.choice([edge_distance, len(content) - edge_distance, *[rng.randint(0, len(content))] * 2])
        length = rng.choice([1, 1, 4, 40])
        token = rng.choice(_INSERTED_TOKENS)
        edits = [
            *[(slice(offset, offset + 1), rng.randbytes(1))] * 3,
            (slice(offset, offset + len(token)), token),
            (slice(offset, offset), token),
            (slice(offset, offset + length), b""),
            (slice(offset, offset), content[offset : offset + length] * rng.choice([1, 50])),
            (slice(offset, None), b""),
        ]
        byte_range, replacement = rng.choice(edits)
        content[byte_range] = replacement
    return bytes(content)


def corrupt_workbook_member(rng, workbook):
    """Return a valid ZIP archive in which one member of `workbook` is corrupt."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(buffer, "w") as target:
        corrupt_name = rng.choice([*source.namelist(), *["xl/worksheets/sheet1.xml"] * 12])
        for name in source.namelist():
            member = source.read(name)
            if name == corrupt_name:
                member = _replace_xml_value(rng, member) if rng.random() < 0.5 else corrupt_bytes(rng, member)
            target.writestr(name, member)
    return buffer.getvalue()


def mutate_json(rng, value):
    """Return a copy of a JSON value in which one value, at any depth, is replaced or deleted."""
    if type(value) is int and rng.random() < 0.7:
        return rng.choice([0, 1, value + 1, 2**53 - 1])
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.04:
        return rng.choice(EXTREME_FLOATS if isinstance(value, float) and rng.random() < 0.7 else _JSON_VALUES)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    (key,) = rng.choices(keys, [len(repr(value[key])) ** 0.7 for key in keys])
    value = value.copy()
    if rng.random() < 0.05:
        del value[key]
    else:
        value[key] = mutate_json(rng, value[key])
    return value


def _list_field_paths(value, path=()):
    """Yield the key path of every object member, and of the first element of every array."""
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list):
        children = enumerate(value[:1])
    else:
        return
    for key, child in children:
        yield (*path, key)
        yield from _list_field_paths(child, (*path, key))


def _replace_xml_value(rng, xml):
    """Replace one number or cell reference."""
    start, stop = rng.choice([match.span() for match in re.finditer(rb'(?<=[">])[A-Z]*[0-9.]+', xml)])
    return xml[:start] + rng.choice(_XML_VALUES) + xml[stop:]
