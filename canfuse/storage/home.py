"""The home directory's layout, and resolution of drive and model names to paths."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path

from canfuse.errors import InputError
from canfuse.storage.filenames import parse_filename_time_s

PathLike = str | os.PathLike[str]

MANIFEST_FILE = "drive.json"
MODEL_FILE = "model.json"
_MAX_SCANNED_FILES = 2000


def get_home_directory() -> Path:
    return Path(os.environ.get("CANFUSE_HOME") or "~/canfuse").expanduser().absolute()


def get_drives_directory() -> Path:
    return get_home_directory() / "recordings"


def get_models_directory() -> Path:
    return get_home_directory() / "models"


def get_comparisons_directory() -> Path:
    return get_home_directory() / "comparisons"


def make_report_path(model: PathLike) -> Path:
    return find_unused_path(
        get_home_directory() / "reports" / f"{resolve_model_path(model).name}.html"
    )


def resolve_drive_path(name: PathLike) -> Path:
    return _resolve_name(name, get_drives_directory(), MANIFEST_FILE)


def resolve_model_path(name: PathLike) -> Path:
    if (path := Path(name).expanduser()).suffix.lower() == ".onnx" and path.is_file():
        return path.resolve()
    return _resolve_name(name, get_models_directory(), MODEL_FILE)


def get_checkpoint_path(model_directory: Path) -> Path:
    """Return a path beside `model_directory`, which does not exist until training ends."""
    return model_directory.with_name(f"{model_directory.name}.unfinished.safetensors")


def list_drives() -> list[Path]:
    return _list_directories(get_drives_directory(), MANIFEST_FILE)


def list_models() -> list[Path]:
    return _list_directories(get_models_directory(), MODEL_FILE)


def read_file_versions(directory: Path) -> dict[str, tuple[int, int]]:
    """Return the inode and mtime in ns of each file in `directory`, by name, to detect changes."""
    versions = {}
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_file():
                    versions[entry.name] = (entry.inode(), entry.stat().st_mtime_ns)
    return versions


def find_unused_path(path: Path, reserved: Collection[Path] = ()) -> Path:
    """Return `path`, or the first of `name-2.suffix`, `name-3.suffix`... that does not exist."""
    candidates = chain([path], (path.with_stem(f"{path.stem}-{suffix}") for suffix in count(2)))
    return next(option for option in candidates if not (option.exists() or option in reserved))


def suggest_drive_path(inputs: Sequence[PathLike], reserved: Collection[Path] = ()) -> Path:
    """Return an unused path in the home directory for a drive that is imported from `inputs`.

    It is named after the earliest timestamp in the file names, or else after the first input.
    """
    paths = [Path(path).absolute() for path in inputs]
    paths.sort(key=lambda path: path.suffix.lower() in (".dbc", ".toml"))
    contents = (islice(path.rglob("[!.]*"), _MAX_SCANNED_FILES) for path in paths if path.is_dir())
    names = (path.name for path in chain(paths, *contents))
    if times_s := [*filter(None, map(parse_filename_time_s, names))]:
        name = time.strftime("%Y-%m-%d_%H-%M-%S", time.gmtime(min(times_s)))
    else:
        name = paths[0].name if paths[0].is_dir() else paths[0].stem
    return find_unused_path(
        get_drives_directory() / (name.strip(". ").replace(".", "-") or "drive"), reserved
    )


def _list_directories(parent: Path, marker_file: str) -> list[Path]:
    return sorted(file.parent for file in parent.glob(f"[!.]*/{marker_file}"))


def _resolve_name(name: PathLike, parent: Path, marker_file: str) -> Path:
    if not (text := os.fspath(name)):
        raise InputError("The name of a drive or model is empty.", hint="Give one.")
    path = Path(text).expanduser()
    is_bare = isinstance(name, str) and text == path.name and text != ".."
    # The home directory takes precedence over a match in the working directory.
    if is_bare and ((parent / text).exists() or not (path / marker_file).exists()):
        return parent / text
    str(path := path.resolve()).encode()  # Raises for a path that is not UTF-8.
    return path
