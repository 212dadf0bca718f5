"""Decompression and text encodings."""

import gzip

import pytest

from kentroid.core.errors import InputError
from kentroid.io import byte_stream
from kentroid.io.byte_stream import transcode_to_utf8
from kentroid.table import size_limits


def transcode_in_blocks(content, block_bytes, encoding=None):
    """Return the UTF-8 blocks and the notes."""
    blocks = (content[offset : offset + block_bytes] for offset in range(0, len(content), block_bytes))
    notes = []
    return list(transcode_to_utf8("in.csv", blocks, encoding, notes)), notes


def test_late_non_ascii_character_determines_encoding(read_content):
    table = read_content(("a,b\n" + "x,1\n" * 100_000 + "é,2\n").encode("cp1252"))
    assert table.read_cells()["a"][-1] == "é"


def create_csv_text(name, cells):
    return f"age,spend,{name}\n" + "".join(f"{20 + i % 50},{i * 1.25},{cells[i % len(cells)]}\n" for i in range(300))


@pytest.mark.parametrize(
    ("encoding", "name", "cells"),
    [
        ("cp1250", "miasto", ["Łódź", "Kraków", "Gdańsk", "Wrocław"]),
        ("cp1250", "město", ["Plzeň", "Brno", "České Budějovice"]),
        ("cp1251", "город", ["Москва", "Казань", "Нижний Новгород"]),
        ("cp1252", "ciudad", ["Logroño", "Málaga"]),
        ("cp1252", "by", ["Århus", "Tromsø", "Næstved"]),
        ("cp1252", "price", ["£5", "£7"]),
        ("cp1252", "price", ["5 €", "7 €"]),
        ("cp1252", "temperature °C", ["1", "2"]),
        ("cp1253", "πόλη", ["Αθήνα", "Πάτρα"]),
        ("cp932", "都市", ["東京", "大阪", "さいたま"]),
        ("gbk", "城市", ["北京", "上海", "广州"]),
        ("utf-8-sig", "city", ["Zürich", "Москва"]),
        ("utf-16-be", "city", ["Zürich", "Москва"]),
    ],
)
def test_encoding_is_detected(encoding, name, cells):
    text = create_csv_text(name, cells)
    blocks, _ = transcode_in_blocks(text.encode(encoding), 1 << 20)
    assert b"".join(blocks).decode() == text


@pytest.mark.parametrize("row_index", [0, 1, 20_000])
def test_utf8_with_invalid_byte_is_rejected(read_content, row_index):
    rows = ["Zürich,1\n".encode()] * 20_000
    rows.insert(row_index, b"caf\xe9,2\n")
    with pytest.raises(InputError, match=r"(?i)utf-8.*`encoding`"):
        read_content(b"city,n\n" + b"".join(rows))


def test_ambiguous_encoding_is_rejected_with_both_readings(read_content, monkeypatch):
    ranking = [{"encoding": "cp1250", "confidence": 0.04}, {"encoding": "cp1252", "confidence": 0.02}]
    monkeypatch.setattr("chardet.detect_all", lambda *_, **__: ranking)
    with pytest.raises(InputError, match=r"'Plzeň' with `encoding='cp1250'`, or 'Plzeò' with `encoding='cp1252'`"):
        read_content("city,n\nPlzeň,1\n".encode("cp1250"))
    assert read_content("city,n\nKöln,1\n".encode("cp1250")).read_cells()["city"][0] == "Köln"


def test_explicit_encoding_is_used_and_validated(read_content):
    content = "город,n\nМосква,1\n".encode("cp1251")  # noqa: RUF001
    assert read_content(content, encoding="cp1251").read_cells().row(0) == ("Москва", "1")
    cases = {"utf-8": "is not utf-8 text", "runes": "not a text encoding", "base64": "not a text encoding"}
    for encoding, expected_message in cases.items():
        with pytest.raises(InputError, match=expected_message):
            read_content(content, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_characters_and_line_breaks_survive_block_boundaries(monkeypatch, encoding):
    monkeypatch.setattr(byte_stream, "BLOCK_BYTES", 101)
    text = "é😀,名前\r\n1,2\r" * 100
    blocks, notes = transcode_in_blocks(text.encode(encoding), 101, encoding)
    assert b"".join(blocks).decode() == text
    assert max(map(len, blocks)) < 2 * 101
    assert notes == []


def test_encoding_is_detected_from_first_non_ascii_block():
    text = "a,b\n" * 100 + "café,thé\n" * 10
    blocks, notes = transcode_in_blocks(text.encode("cp1252"), 200)
    assert b"".join(blocks).decode() == text
    assert len(notes) == 1
    assert "1252" in notes[0]


def test_truncated_multibyte_character_is_rejected():
    with pytest.raises(InputError, match="is not utf-8 text"):
        transcode_in_blocks("a,é".encode()[:-1], 100, "utf-8")


def test_excessive_compression_ratio_is_rejected(read_content, monkeypatch):
    monkeypatch.setattr(size_limits, "UNCHECKED_DECOMPRESSED_BYTES", 1000)
    with pytest.raises(InputError, match="decompresses to more than"):
        read_content(gzip.compress(b"0,0\n" * 1_000_000))
