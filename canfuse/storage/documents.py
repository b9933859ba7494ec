"""Versioned JSON documents, such as manifests, labels and model metadata."""

import json
from collections.abc import Callable
from pathlib import Path
from string.templatelib import Template
from typing import Any

import msgspec

from canfuse.errors import InputError
from canfuse.hints import ControlFormatter, Message, format_python_control, render_message
from canfuse.storage.atomic import write_file_atomically


def read_document[Document](
    path: Path,
    document_type: type[Document],
    newest_version: int,
    hint: str | Template,
    upgrade: Callable[[dict[str, Any]], None] = lambda _: None,
    name: str = "",
) -> Document:
    """Read and validate a `document_type`, or raise InputError with "Correct it, or `hint`."

    `upgrade` migrates the fields of an older version in place. Messages use `name` instead of
    `path`, if given.
    """
    name = name or str(path)
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        if fields["format_version"] <= newest_version:
            upgrade(fields)
            return msgspec.convert(fields, document_type, str_keys=True)
    except (
        ValueError,
        TypeError,
        KeyError,
        RecursionError,
        InputError,
        msgspec.MsgspecError,
    ) as error:
        cause = str(error).rstrip(".")
        raise InputError(f"{name} is damaged ({cause}).", hint=t"Correct it, or {hint}.") from error
    raise InputError(f"{name} was written by a newer canfuse.", hint="Upgrade to open it.")


def write_document(path: Path, document: object, *, overwrite: bool = True) -> None:
    """Write atomically. Raise InputError for a Struct that would not decode, as with infinity."""
    text = to_json(document)
    if isinstance(document, msgspec.Struct):
        try:
            msgspec.json.decode(text, type=type(document))
        except msgspec.ValidationError as error:
            raise InputError(
                f"{path.name} cannot store a number that is infinite or out of range ({error}).",
                hint="Use another value.",
            ) from error
    with write_file_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(text) + b"\n")


def to_json(value: object, format_control: ControlFormatter = format_python_control) -> bytes:
    """Encode `value`, with NaN as null, and each `Message` rendered by `format_control`."""

    def convert_value(item: object) -> object:
        if isinstance(item, Message):
            return render_message(item, format_control)
        return item.tolist() if hasattr(item, "tolist") else str(item)

    return msgspec.json.encode(value, enc_hook=convert_value)
