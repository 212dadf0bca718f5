"""Serialization of test data to the file formats that kentroid reads. `rng` selects among equivalent encodings."""

import csv
import datetime as dt
import gzip
import io
import json
import warnings

import numpy as np
import xlsxwriter
from PIL import Image

_IMAGE_MODES = {
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"],
    "JPEG": ["L", "RGB", "CMYK"],
    "GIF": ["L", "P", "RGBA"],
    "WEBP": ["RGB", "RGBA"],
    "BMP": ["1", "P", "RGB"],
    "TIFF": ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F"],
}
_EXIF_ORIENTATION_TAG = 0x0112


def write_file(path, content):
    """Write text or bytes to `path`, creating its parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def capture_bytes(write):
    """Return what `write` writes to the binary file that it is passed."""
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def serialize_array(array):
    with warnings.catch_warnings(action="ignore"):  # NumPy warns that names outside Latin-1 need format version 3.
        return capture_bytes(lambda file: np.save(file, array))


def serialize_sheets(**sheets):
    """Return a workbook with a sheet for each keyword, whose rows start at cell B2."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for sheet_name, rows in sheets.items():
            worksheet = workbook.add_worksheet(sheet_name)
            for row_index, row in enumerate(rows):
                worksheet.write_row(row_index + 1, 1, row)
    return buffer.getvalue()


def serialize_csv(rng, table):
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=rng.choice(",,;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows([table.columns, *table.rows()])
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]), "replace")


def serialize_gzip(rng, table):
    return gzip.compress(rng.choice([serialize_csv, serialize_json, serialize_parquet])(rng, table), mtime=0)


def serialize_json(rng, table):
    rows = [json.dumps(row, default=str, ensure_ascii=rng.random() < 0.5) for row in table.to_dicts()]
    return ("\n".join(rows) if rng.random() < 0.5 else f"[{','.join(rows)}]").encode()


def serialize_parquet(rng, table):
    compression = rng.choice(["uncompressed", "snappy", "zstd"])
    return capture_bytes(lambda file: table.write_parquet(file, compression=compression, row_group_size=25))


def serialize_xlsx(rng, table):
    buffer = io.BytesIO()
    options = {"in_memory": True, "nan_inf_to_errors": True, "default_date_format": "yyyy-mm-dd hh:mm"}
    with xlsxwriter.Workbook(buffer, options) as workbook:
        workbook.set_properties({"created": dt.datetime(2024, 1, 1)})
        worksheet = workbook.add_worksheet()
        for row_index, row in enumerate([table.columns, *table.rows()]):
            worksheet.write_row(row_index, 0, row)
    return buffer.getvalue()


def serialize_npy(rng, table):
    columns = [np.array(column.to_list(), float if column.dtype.is_numeric() else str) for column in table]
    return serialize_array(np.rec.fromarrays(columns, names=[name.strip() or "unnamed" for name in table.columns]))


SERIALIZERS = {
    "csv": serialize_csv,
    "gz": serialize_gzip,
    "json": serialize_json,
    "parquet": serialize_parquet,
    "xlsx": serialize_xlsx,
    "npy": serialize_npy,
}


def generate_image_file(rng):
    """Return a small image in any format and mode, possibly with an orientation tag or an invalid ICC profile."""
    width = rng.choice([1, 2, 17])
    height = rng.choice([1, 3, 24])
    channel_values = rng.choice([[0], [0, 255], range(256)])
    image = Image.frombytes("RGBA", (width, height), bytes(rng.choices(channel_values, k=4 * width * height)))
    image_format = rng.choice(list(_IMAGE_MODES))
    mode = rng.choice(_IMAGE_MODES[image_format])
    exif = Image.Exif()
    exif[_EXIF_ORIENTATION_TAG] = rng.randrange(10)
    save_options = rng.choice([{}, {"exif": exif}, {"icc_profile": rng.randbytes(200)}])
    if mode == "I;16":
        image = image.convert("L")
    elif image_format == "BMP":  # A BMP palette has no alpha channel.
        image = image.convert("RGB")
    return capture_bytes(lambda file: image.convert(mode).save(file, image_format, **save_options))
