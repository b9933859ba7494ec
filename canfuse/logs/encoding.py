"""Strict decoding of text inputs, and detection of UTF-16 and Windows code pages."""

import codecs
from collections.abc import Iterable
from itertools import chain

from canfuse.errors import InputError
from canfuse.hints import Option

_CANDIDATE_ENCODINGS = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp949", "gb18030"),
    *(f"cp{number}" for number in range(1250, 1258)),
)
_MIN_CONFIDENCE = 0.1
_MAX_SAMPLE_BYTES = 8192


def detect_encoding(head: bytes) -> str | None:
    """Return the codec of a file that starts with `head`, or None for UTF-8 or thin evidence.

    A header has few non-ASCII bytes, so a detection without confidence counts only if it gives the
    characters of Windows-1252, as it does for the signs in units.
    """
    is_utf16 = b"\0" in head[:2] or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not (is_utf16 or (b"\0" not in head[:1000] and find_decode_error([head], None))):
        return None
    import chardet

    lines = [head] if is_utf16 else [line for line in head.splitlines() if not line.isascii()]
    sample = b"\n".join(lines)[:_MAX_SAMPLE_BYTES]
    result = chardet.detect(sample, include_encodings=_CANDIDATE_ENCODINGS)
    if not (encoding := result["encoding"]) or encoding.lower().startswith("utf-8"):
        return None
    if result["confidence"] >= _MIN_CONFIDENCE:
        return encoding
    is_western = sample.decode(encoding, "replace") == sample.decode("cp1252", "replace")
    return "cp1252" if is_western else None


def decode_text(data: bytes, encoding: str | None) -> str:
    """Return `data` decoded as UTF-8 or, if it is not that, as `encoding`; without a BOM.

    Raises InputError if `data` is invalid. The caller prefixes the message with the file name.
    """
    encoding = select_encoding([data], encoding)
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        # The line feed turns a truncated last character into an invalid one.
        raise find_decode_error([data + b"\n"], encoding) or InputError(str(error)) from error


def select_encoding(blocks: Iterable[bytes], encoding: str | None) -> str | None:
    """Return None if `blocks` are UTF-8, else `encoding`, which is shared by a drive's files."""
    if encoding is None:
        return None
    blocks = iter(blocks)
    first_block = next(blocks, b"")
    # ASCII characters in UTF-16 are valid UTF-8 too.
    is_utf8 = b"\0" not in first_block[:2] and not find_decode_error(
        chain([first_block], blocks), None
    )
    return None if is_utf8 else encoding


def validate_encoding(encoding: str) -> None:
    """Raise InputError unless `encoding` names a text codec."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(
            t"{Option('encoding', encoding)} is not a known text encoding.",
            hint="Examples: utf-8, cp1252, cp1251, gbk, shift_jis, utf-16.",
        ) from error


def find_decode_error(blocks: Iterable[bytes], encoding: str | None) -> InputError | None:
    """Return the error for the first invalid byte, or None. A truncated end is valid."""
    decoder, line_number = codecs.getincrementaldecoder(encoding or "utf-8")(), 1
    for block in blocks:
        try:
            decoder.decode(block)
        except UnicodeDecodeError as error:
            line_number += error.object.count(b"\n", 0, error.start)
            return InputError(
                f"line {line_number} is not valid {encoding or 'UTF-8'} "
                f"(byte 0x{error.object[error.start]:02X}).",
                hint=t"Import with {Option('encoding', 'cp1252')} (Western European Windows), "
                t"or with cp1251, gbk, shift_jis or another codec name.",
            )
        line_number += block.count(b"\n")
    return None
