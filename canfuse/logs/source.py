"""`LogSource`: the byte stream of a log file, with its reader's options, findings and warnings."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from string.templatelib import Template

from canfuse.errors import InputError
from canfuse.hints import Message
from canfuse.logs.containers.archive import MAX_COMPRESSION_RATIO, ZIP_MAGIC, is_workbook
from canfuse.logs.encoding import detect_encoding, find_decode_error, select_encoding
from canfuse.progress import Progress
from canfuse.storage.filenames import parse_filename_time_s

# Version 1 (up to release 0.2.1) took timestamps as written. Stored drives keep their version,
# because their clips and labels refer to those timestamps.
READER_VERSION = 2
BLOCK_BYTES = 8 << 20
PARQUET_MAGIC = b"PAR1"
_HEAD_BYTES = 256 << 10
_HEAD_LINE_COUNT = 500
_HEAD_LINE_LENGTH = 1000
_COLOR_CODE = re.compile(rb"\x1b\[[0-9;]*m")
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass
class LogSource:
    path: Path
    progress: Progress = field(default_factory=Progress)
    warnings: list[str] = field(default_factory=list)
    invalid_line_count: int = 0
    encoding: str | None = None  # Codec of a text log that is not UTF-8.
    reader_version: int = READER_VERSION
    stated_units: Mapping[str, str] = field(default_factory=dict)  # By normalized column name.
    temporary_directory: Path | None = None  # For a large table. None: the system's.
    # Set by the reader:
    time_unit_keys: set[str] = field(default_factory=set)  # Names that accept a time unit.
    time_unit_s: float | None = None  # Tick length of a frame log with numeric timestamps.
    time_column: str = ""  # Column name, in a table of frames.
    is_time_unit_assumed: bool = False
    has_integer_timestamps: bool = False
    first_frame_line: int = 1
    is_time_of_day: bool = False
    has_dates: bool = False  # A frame log's timestamps, to which `dmy` and `mdy` apply.
    accepts_layout: bool = False  # The columns and radix of a frame log may be stated.

    @property
    def is_legacy(self) -> bool:
        """Whether an earlier release stored the log, so it is read as that release read it."""
        return self.reader_version < READER_VERSION

    def add_warning(self, text: str | Template) -> None:
        """Append `text`, prefixed with the file name, unless it repeats a recent warning."""
        if (warning := Message(t"{self.path.name}: {text}")) not in self.warnings[-20:]:
            self.warnings.append(warning)

    def make_error(self, text: str | Template, hint: str | Template = "") -> InputError:
        """Return an InputError whose message is prefixed with the file name."""
        return InputError(t"{self.path.name}: {text}", hint=hint)

    @cached_property
    def head(self) -> bytes:
        """The first `_HEAD_BYTES` of the decompressed content, for format detection."""
        return next(LogSource(self.path).iter_blocks(_HEAD_BYTES), b"")[:_HEAD_BYTES]

    @cached_property
    def head_text(self) -> str:
        """`head` decoded lossily. Readers call `find_decode_error` for text that they store."""
        head = next(self._convert_to_utf8([self.head]))
        return remove_color_codes(_normalize_newlines(head)).decode("utf-8-sig", errors="replace")

    def find_decode_error(self) -> InputError | None:
        """Return an error that names the line of the first invalid byte, or None."""
        return find_decode_error(LogSource(self.path).iter_blocks(), self._selected_encoding)

    @cached_property
    def _selected_encoding(self) -> str | None:
        if self.encoding is None and not self.is_legacy:
            return detect_encoding(self.head)
        return select_encoding(LogSource(self.path).iter_blocks(), self.encoding)

    def _convert_to_utf8(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        if not self._selected_encoding:
            return iter(blocks)
        decoder = codecs.getincrementaldecoder(self._selected_encoding)("replace")
        return (decoder.decode(block).encode(errors="replace") for block in blocks)

    @cached_property
    def head_lines(self) -> list[str]:
        return [line[:_HEAD_LINE_LENGTH] for line in self.head_text.split("\n")[:_HEAD_LINE_COUNT]]

    @property
    def filename_time_s(self) -> float | None:
        return parse_filename_time_s(self.path.name)

    @property
    def is_compressed(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) == _GZIP_MAGIC

    def iter_text_blocks(self, size_bytes: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Yield the content in blocks, transcoded to UTF-8 with LF line endings."""
        follows_carriage_return = False
        for block in self._convert_to_utf8(self.iter_blocks(size_bytes)):
            yield _normalize_newlines(
                block.removeprefix(b"\n") if follows_carriage_return else block
            )
            follows_carriage_return = block.endswith(b"\r")

    def iter_blocks(self, size_bytes: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Yield the content in blocks of about `size_bytes`, decompressed if it is gzip.

        The content of a Parquet file or a workbook is its table as CSV.
        """
        if render := _find_renderer(self.path):
            for block in render(self.path, self.add_warning):
                self.progress.add_progress(0)
                yield block
            return
        with self.path.open("rb") as file:
            if not self.is_compressed:
                while block := file.read(size_bytes):
                    self.progress.add_progress(len(block))
                    yield block
                return
            with gzip.open(file) as gzip_file:
                position = 0
                while block := self._read_gzip_block(gzip_file, size_bytes):
                    if gzip_file.tell() > MAX_COMPRESSION_RATIO * file.tell() + 16 * BLOCK_BYTES:
                        raise self.make_error(
                            f"its compression ratio exceeds {MAX_COMPRESSION_RATIO}.",
                            hint="If it is a log, decompress it first.",
                        )
                    self.progress.add_progress(file.tell() - position)
                    position = file.tell()
                    yield block

    def _read_gzip_block(self, file: gzip.GzipFile, size_bytes: int) -> bytes:
        block = bytearray()
        try:
            # Small reads preserve the data before a corrupt position.
            while len(block) < size_bytes and (chunk := file.read1(1 << 16)):
                block += chunk
        except EOFError, zlib.error, gzip.BadGzipFile:
            if not block:
                self.add_warning(
                    f"the gzip stream is truncated or corrupt after {file.tell():,} output bytes."
                )
        return bytes(block)


def _find_renderer(path: Path) -> Callable[[Path, Callable[[str], None]], Iterator[bytes]] | None:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == PARQUET_MAGIC:
        from canfuse.logs.containers.parquet import render_parquet  # Imports polars.

        return render_parquet
    if magic == ZIP_MAGIC and is_workbook(path):
        from canfuse.logs.containers.workbook import render_workbook

        return render_workbook
    return None


def remove_color_codes(text: bytes) -> bytes:
    """Remove the ANSI escape sequences that `candump -c` writes."""
    return _COLOR_CODE.sub(b"", text) if b"\x1b" in text else text


def _normalize_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
