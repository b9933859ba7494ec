"""Editing the messages of the DBCs that are bound to each bus. No loaded file is written."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from canfuse.bus.dbc import Dbc, read_dbc_text
from canfuse.bus.dbc_writer import EMPTY_DBC, patch_dbc, read_comments
from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.drive.decoding.buses import BusBinding
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.logs.frames import EXTENDED, MessageKey
from canfuse.storage.atomic import acquire_file_lock, require_absent, write_file_atomically
from canfuse.storage.documents import read_document, write_document
from canfuse.storage.home import MANIFEST_FILE, PathLike

AUTOSAVE_FILE = "dbc-autosave.json"
_AUTOSAVE_VERSION = 1
_LOCK_TIMEOUT_S = 10


class _Autosave(Struct, frozen=True, forbid_unknown_fields=True):
    format_version: int
    messages: list[tuple[str, MessageSpec]]  # With the bus of each.


class DbcEditor:
    """The messages of each bus as its DBCs define them, overlaid with edits.

    Attributes:
        edits: The edited messages, by bus and by their id in the DBC.
    """

    def __init__(self, bindings: Sequence[BusBinding] = (), encoding: str | None = None) -> None:
        self.edits: dict[MessageKey, MessageSpec] = {}
        self._unstored_keys: set[MessageKey] = set()
        self.set_bindings(bindings, encoding)

    def set_bindings(self, bindings: Sequence[BusBinding], encoding: str | None = None) -> None:
        """Replace the DBCs, whose order is their precedence. The edits are kept."""
        self._bindings, self._encoding = bindings, encoding
        self._originals: dict[MessageKey, MessageSpec | None] = {}
        dbcs = {dbc.paths: dbc for binding in bindings for dbc in binding.dbcs}
        self._texts = {paths: read_dbc_text(dbc) for paths, dbc in dbcs.items()}
        self._comments = {paths: read_comments(text) for paths, text in self._texts.items()}

    def list_dbcs(self, bus: str, *, include_profile: bool = True) -> list[Dbc]:
        """Return the DBCs of `bus`, highest precedence first."""
        return [
            dbc
            for binding in self._bindings
            if binding.bus == bus and (include_profile or not binding.is_profile_dbc)
            for dbc in binding.dbcs
        ]

    def find_original(self, key: MessageKey) -> MessageSpec | None:
        """Return the message of `key` without edits, or None if no DBC defines it."""
        if key not in self._originals:
            messages = (self._create_spec(dbc, key.can_id) for dbc in self.list_dbcs(key.bus))
            self._originals[key] = next(filter(None, messages), None)
        return self._originals[key]

    def find_message(self, key: MessageKey) -> MessageSpec | None:
        """Return the message of `key` with its edits, or None if it is not defined."""
        return self.edits.get(self._resolve_key(key)) or self.find_original(key)

    def is_edited(self, key: MessageKey) -> bool:
        """Return whether the message of `key` differs from its DBC."""
        return self._resolve_key(key) in self.edits

    def set_message(self, key: MessageKey, message: MessageSpec | None) -> None:
        """Replace the message of `key`, or with None, discard its edits.

        Raises:
            InputError: A DBC cannot hold `message`.
        """
        edit_key = self._resolve_key(key)
        if message is None or message == self.find_original(key):
            self.edits.pop(edit_key, None)
        else:
            message.validate()
            self.edits[edit_key] = message
        self._unstored_keys.add(edit_key)

    def find_base_dbc(self, bus: str) -> Dbc | None:
        """Return the DBC that `save_dbc` extends: of the user's, that with most edited messages."""
        dbcs = self.list_dbcs(bus, include_profile=False) or self.list_dbcs(bus)
        counts = Counter(
            dbc.paths
            for dbc in dbcs
            for key in self.edits
            if key.bus == bus and key.can_id in dbc.messages
        )
        return max(dbcs, key=lambda dbc: counts[dbc.paths], default=None)

    def encode_dbc(self, bus: str, base: Dbc | None) -> bytes:
        """Return the content of `base`, or of a new DBC, with the edits of `bus`."""
        edits = [
            (
                self._create_spec(base, key.can_id)
                if base and key.can_id in base.messages
                else None,
                message,
            )
            for key, message in sorted(self.edits.items())
            if key.bus == bus
        ]
        text = patch_dbc(self._texts[base.paths] if base else EMPTY_DBC, edits)
        try:
            return text.encode(self._encoding or "utf-8", "surrogateescape")
        except UnicodeEncodeError as error:
            raise InputError(
                f"The drive's encoding, {self._encoding}, has no '{text[error.start]}'.",
                "Replace that character in the unit, value name or comment.",
            ) from error

    def save_dbc(self, path: PathLike, bus: str, *, overwrite: bool = False) -> None:
        """Write the DBC of `bus` with its edits. Its other statements are copied unchanged.

        Args:
            path: The output file, which must end in `.dbc`.
            bus: The bus, such as `can0`.
            overwrite: Replace an existing file, unless it is a raw input.

        Raises:
            InputError: `path` exists or is a raw input, or `bus` has no DBC and no edit.
        """
        path, base = Path(path).expanduser().resolve(), self.find_base_dbc(bus)
        if not (base or any(key.bus == bus for key in self.edits)):
            raise InputError(f"The bus '{bus}' has no DBC and no edits.", "Define a signal first.")
        if path.suffix.lower() != ".dbc":
            raise InputError(f"The name {path.name} does not end in .dbc.")
        is_loaded = path in {source.resolve() for paths in self._texts for source in paths}
        if is_loaded or (
            path.parent.name == "raw" and (path.parent.parent / MANIFEST_FILE).exists()
        ):
            raise InputError(
                f"{path} is a loaded DBC or a drive's raw input, and those are never changed.",
                "Save under another name or in another directory.",
            )
        if not overwrite:
            require_absent(path, hint=t"Choose another name, or add {Option('overwrite')}")
        with write_file_atomically(path, overwrite=overwrite) as temporary_path:
            temporary_path.write_bytes(self.encode_dbc(bus, base))

    def load_autosave(self, directory: Path) -> None:
        """Replace the edits with those that `store_autosave` wrote in `directory`."""
        self.edits, self._unstored_keys = _read_autosave(directory / AUTOSAVE_FILE), set()

    def store_autosave(self, directory: Path) -> None:
        """Merge the changes since the last call into the autosave file, keeping others'."""
        if not self._unstored_keys:
            return
        (directory / "cache").mkdir(parents=True, exist_ok=True)
        with acquire_file_lock(directory / "cache" / "autosave-lock", _LOCK_TIMEOUT_S):
            stored = _read_autosave(path := directory / AUTOSAVE_FILE)
            for key in self._unstored_keys:
                stored.pop(key, None)
            stored |= {key: self.edits[key] for key in self._unstored_keys & self.edits.keys()}
            if stored:
                messages = [(key.bus, message) for key, message in sorted(stored.items())]
                write_document(path, _Autosave(_AUTOSAVE_VERSION, messages))
            else:
                path.unlink(missing_ok=True)
        self._unstored_keys = set()

    def discard_edits(self) -> None:
        """Discard all edits. The next `store_autosave` removes them from the autosave file."""
        self._unstored_keys |= self.edits.keys()
        self.edits = {}

    def move_autosave(self, source_directory: Path, target_directory: Path) -> None:
        """Store the edits in `target_directory`, and remove them here and in `source_directory`."""
        self.store_autosave(source_directory)
        self._unstored_keys = set(self.edits)
        self.store_autosave(target_directory)
        self.discard_edits()
        self.store_autosave(source_directory)

    def _resolve_key(self, key: MessageKey) -> MessageKey:
        """A J1939 message has one id in the DBC for all source addresses."""
        original = self.find_original(key)
        return MessageKey(key.bus, original.can_id) if original else key

    def _create_spec(self, dbc: Dbc, can_id: int) -> MessageSpec | None:
        if not (message := dbc.find_message(can_id)):
            return None
        can_id, comments = (
            message.frame_id | EXTENDED * message.is_extended_frame,
            self._comments[dbc.paths],
        )
        signals = tuple(
            SignalSpec.from_layout(layout, comments.get((can_id, layout.name), ""))
            for layout in message.signals
        )
        comment = comments.get((can_id, ""), "")
        return MessageSpec(can_id, message.name, message.length, signals, comment)


def suggest_dbc_stem(base: Dbc | None, bus: str) -> str:
    """Return a file name, without the suffix, for the edited copy of `base`."""
    stem = Path(base.name).stem if base else re.sub(r"[^\w-]", "_", bus)
    return re.sub(r"-edited(-\d+)?$", "", stem) + "-edited"


def _read_autosave(path: Path) -> dict[MessageKey, MessageSpec]:
    if not path.exists():
        return {}
    autosave = read_document(
        path, _Autosave, _AUTOSAVE_VERSION, "delete it to discard the edited signals"
    )
    for _, message in autosave.messages:
        message.validate()
    return {MessageKey(bus, message.can_id): message for bus, message in autosave.messages}
