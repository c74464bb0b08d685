"""The bytes of a saved program: a fixed header, a JSON document, and the frozen arrays' data."""

from __future__ import annotations

import hashlib
import json
import os
import struct
from pathlib import Path
from typing import Any

from framejit.errors import ExportError, LoadError
from framejit.ir.literals import require

MAGIC = b"FRAMEJIT"
VERSION = 1
# Those that a node may have in this version. Others are claims that no reader could check.
ATTRIBUTES = frozenset(
    {"absorbing", "axes", "axis", "fn", "links", "offer", "rare", "terms", "values", "why"}
)
MAX_DOCUMENT_BYTES = 2**25
MAX_DATA_BYTES = 2**36
_HEADER = struct.Struct("<8sIIQ32s")  # magic, version, the two lengths, and both parts' SHA-256


def _digest(text: bytes, data: bytes) -> bytes:
    digest = hashlib.sha256(text)
    digest.update(data)
    return digest.digest()


def write(path: str | os.PathLike[str], document: Any, data: bytes) -> None:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    if len(text) > MAX_DOCUMENT_BYTES or len(data) > MAX_DATA_BYTES:
        raise ExportError("The program is too large for the file format.")
    target = Path(path)
    # A reader never sees half a file.
    partial = target.with_name(f"{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(_HEADER.pack(MAGIC, VERSION, len(text), len(data), _digest(text, data)))
            file.writelines([text, data])
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[Any, bytes]:
    with open(path, "rb") as file:
        header = file.read(_HEADER.size)
        require(header[:8] == MAGIC, "it is not a framejit program")
        require(len(header) == _HEADER.size, "it is truncated")
        _, version, text_bytes, data_bytes, digest = _HEADER.unpack(header)
        require(
            version <= VERSION,
            f"it has format {version}, and this framejit reads up to {VERSION}; upgrade framejit",
        )
        require(version >= 1, "it has format 0, which does not exist")
        require(
            text_bytes <= MAX_DOCUMENT_BYTES and data_bytes <= MAX_DATA_BYTES,
            f"it is too large: the limits are {MAX_DOCUMENT_BYTES} bytes of graph and "
            f"{MAX_DATA_BYTES} of arrays",
        )
        spare = os.fstat(file.fileno()).st_size - _HEADER.size - text_bytes - data_bytes
        require(spare >= 0, f"it is truncated: {-spare} bytes are missing")
        require(spare == 0, f"it is too large: {spare} bytes follow its end")
        text, data = file.read(text_bytes), file.read(data_bytes)
    require(_digest(text, data) == digest, "it was altered or damaged: the checksum differs")
    try:
        return json.loads(text), data
    except (ValueError, RecursionError) as error:
        raise LoadError(f"its graph is not valid JSON: {error}") from None
