"""Classifying the files of an import by content."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from canfuse.bus.dbc import detect_database_format, find_imported_files
from canfuse.errors import InputError
from canfuse.hints import Message
from canfuse.importing.tubs import convert_tubs, is_tub_file
from canfuse.logs.containers.archive import (
    MAX_COMPRESSION_RATIO,
    ZIP_MAGIC,
    extract_archive,
    is_workbook,
    open_archive,
)
from canfuse.logs.formats import FORMATS, describe_unknown_format, detect_format
from canfuse.logs.source import LogSource
from canfuse.progress import Progress
from canfuse.scene.map_file import is_map
from canfuse.scene.track_columns import is_track_table
from canfuse.storage.filenames import get_natural_sort_key
from canfuse.video.dashcams import (
    VIDEO_SUFFIXES,
    is_auxiliary_file,
    is_encrypted_tesla_clip,
    sort_clips,
)

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
_VIDEO_MAGIC = (b"\x1aE\xdf\xa3", b"FLV", b"0&\xb2u", b"\x00\x00\x01\xba", b"nut/")
_SYSTEM_DIRECTORIES = ("System Volume Information", "$RECYCLE.BIN", "__MACOSX")
_GROUND_TRUTH_FILE = "truth.json"


@dataclass
class ClassifiedFiles:
    logs: list[tuple[Path, str]] = field(default_factory=list)  # With the name of the format.
    clips: list[Path] = field(default_factory=list)
    depths: list[Path] = field(default_factory=list)  # NAME.depth.*, for the clip NAME.*.
    tracks: list[Path] = field(default_factory=list)
    maps: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    dbcs: list[Path] = field(default_factory=list)
    named: set[Path] = field(default_factory=set)  # Named explicitly, not through a directory.
    warnings: list[str] = field(default_factory=list)
    tubs: dict[Path, None] = field(default_factory=dict)  # Their directories, in order.
    image_times_s: dict[Path, float] = field(default_factory=dict)  # Of the tubs' images.
    work_directory: Path | None = None  # Holds unpacked and converted files until the import ends.


def classify_files(
    paths: Iterable[Path],
    encoding: str | None = None,
    create_work_directory: Callable[[], Path] | None = None,
    progress: Progress | None = None,
) -> ClassifiedFiles:
    """Classify files and directory trees.

    An unrecognised file is an error if it is named explicitly, and a warning otherwise. Named ZIP
    archives are unpacked, and tubs converted, in the result of `create_work_directory`.
    """
    classified = ClassifiedFiles()

    def get_work_directory() -> Path:
        if not create_work_directory:
            raise InputError("Archives and tubs cannot be used here.", "Import them as a drive.")
        classified.work_directory = classified.work_directory or create_work_directory()
        return classified.work_directory

    for index, path in enumerate(paths):
        if path.is_dir():
            _classify_directory(path, str(path), classified, encoding)
        elif not path.is_file():
            raise InputError(f"{path} is not a file or directory.", "Check the name.")
        elif _is_archive(path):
            directory = get_work_directory() / str(index) / "archive"
            _unpack_archive(path, directory, progress or Progress())
            _classify_directory(directory, str(path), classified, encoding)
        elif not _classify_file(path, classified, encoding):
            raise InputError(
                _describe_unknown(path, encoding, str(path)), describe_supported_formats()
            )
        classified.named.add(path)
    if classified.tubs:
        _add_tubs(classified, get_work_directory())
    classified.depths = [path for path in classified.clips if get_depth_clip_stem(path)]
    classified.clips = [path for path in classified.clips if not get_depth_clip_stem(path)]
    imported_dbcs = {
        file for path in classified.dbcs for file in find_imported_files(path, encoding).values()
    }
    classified.clips = sort_clips(classified.clips)
    classified.dbcs = [
        path for path in classified.dbcs if path not in imported_dbcs
    ] or classified.dbcs
    return classified


def get_depth_clip_stem(video: Path) -> str:
    """Return NAME for a video called NAME.depth.*, and an empty string for any other."""
    name, _, suffix = video.stem.rpartition(".")
    return name if suffix.lower() == "depth" else ""


def describe_supported_formats() -> str:
    titles = ", ".join(dict.fromkeys(log_format.title for log_format in FORMATS.values()))
    return (
        f"canfuse reads: {titles} (all also gzipped); DBC, KCD, SYM and ARXML; "
        "video (MP4, MOV, MKV, AVI, TS) and directories of timestamped images; Donkeycar tubs; "
        "tracks and maps; ZIP archives of these."
    )


def join_messages(messages: Iterable[str]) -> Message:
    """Join `messages` with spaces, keeping their option references."""
    return Message(*[part for message in messages for part in (" ", message)][1:])


def format_file_names(paths: Sequence[Path]) -> str:
    suffix = f" and {len(paths) - 10:,} more" if len(paths) > 10 else ""
    return ", ".join(path.name for path in paths[:10]) + suffix


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(ZIP_MAGIC)) == ZIP_MAGIC and not is_workbook(path)


def _unpack_archive(path: Path, directory: Path, progress: Progress) -> None:
    """Unpack `path`, and the archives directly inside it."""
    extract_archive(path, directory, progress)
    remaining_bytes = MAX_COMPRESSION_RATIO * path.stat().st_size + (128 << 20)
    for inner_path in sorted(directory.rglob("*.zip", case_sensitive=False)):
        if inner_path.is_file() and _is_archive(inner_path):
            with open_archive(inner_path) as archive:
                remaining_bytes -= sum(member.file_size for member in archive.infolist())
            if remaining_bytes < 0:
                raise InputError(
                    f"{path.name} has a compression ratio above {MAX_COMPRESSION_RATIO}.",
                    "If you trust it, unpack it yourself.",
                )
            moved_path = inner_path.move_into(directory.parent)
            extract_archive(moved_path, inner_path, progress)
            moved_path.unlink()


def _add_tubs(classified: ClassifiedFiles, work_directory: Path) -> None:
    directories = list(classified.tubs)
    table_path = work_directory / f"{directories[0].resolve().name or 'tub'}.csv"
    classified.image_times_s = convert_tubs(directories, table_path, classified.warnings)
    classified.logs.append((table_path, "table"))
    classified.named.add(table_path)
    classified.images = [
        path for path in classified.images if classified.tubs.keys().isdisjoint(path.parents[:2])
    ]


def _classify_directory(
    directory: Path, title: str, classified: ClassifiedFiles, encoding: str | None
) -> None:
    def is_hidden(path: Path) -> bool:
        parts = path.relative_to(directory).parts
        return any(part[0] == "." or part in _SYSTEM_DIRECTORIES for part in parts)

    files = [
        path
        for path in sorted(directory.rglob("*"), key=get_natural_sort_key)
        if path.is_file() and not (is_hidden(path) or is_auxiliary_file(path))
    ]
    unknown_paths, skip_warnings = [], []
    for path in files:
        try:
            if not _classify_file(path, classified, encoding):
                unknown_paths.append(path)
        except InputError as error:
            skip_warnings.append(Message(t"Skipped: {error}"))
    is_unreadable = len(unknown_paths) + len(skip_warnings) == len(files)
    skip_warnings = list(dict.fromkeys(skip_warnings))
    if is_unreadable:
        causes = [
            _describe_unknown(path, encoding, path.name) for path in unknown_paths[:3]
        ] + skip_warnings[:3]
        raise InputError(
            join_messages([f"{title} holds nothing that canfuse reads.", *causes]),
            describe_supported_formats(),
        )
    classified.warnings += skip_warnings
    if unknown_paths := [path for path in unknown_paths if path.name != _GROUND_TRUTH_FILE]:
        classified.warnings.append(
            f"Ignored as empty or unknown: {format_file_names(unknown_paths)}."
        )


def _classify_file(path: Path, classified: ClassifiedFiles, encoding: str | None) -> bool:
    source = LogSource(path, encoding=encoding)
    if path.suffix.lower() in _IMAGE_SUFFIXES:  # There may be a hundred thousand of them.
        classified.images.append(path)
    elif is_tub_file(path):
        classified.tubs[path.parent] = None
    elif _is_video(source.head):
        classified.clips.append(path)
    elif is_encrypted_tesla_clip(path, source.head):
        raise InputError(
            f"Clips in {path.absolute().parent.name} are not MP4 video, as with Tesla's dashcam "
            "encryption.",
            "Decrypt them with Tesla's viewer. For new clips, turn off Encrypt Dashcam Recordings "
            "in the car, under Controls > Safety.",
        )
    elif detect_database_format(source.head_text) and not source.is_compressed:
        classified.dbcs.append(path)
    elif is_map(source):
        classified.maps.append(path)
    elif log_format := detect_format(source):
        if log_format == "table" and is_track_table(source):
            classified.tracks.append(path)
        else:
            classified.logs.append((path, log_format))
    elif path.suffix.lower() in VIDEO_SUFFIXES:  # Empty or damaged, which decoding will report.
        classified.clips.append(path)
    else:
        return False
    return True


def _describe_unknown(path: Path, encoding: str | None, name: str) -> Message:
    return Message(t"{name} {describe_unknown_format(LogSource(path, encoding=encoding))}.")


def _is_video(head: bytes) -> bool:
    # An MPEG transport stream has the sync byte G every 188 bytes, or every 192 on a camcorder.
    is_stream = b"\0" in head and b"G" * 5 in (head[: 188 * 5 : 188], head[4 : 192 * 5 : 192])
    is_mp4 = head[4:8] in _MP4_BOXES and not head[:4].isalpha() and b"\0" in head
    return is_mp4 or head[8:12] == b"AVI " or head.startswith(_VIDEO_MAGIC) or is_stream
