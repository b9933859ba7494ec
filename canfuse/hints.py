"""Messages that refer to options and commands, which each front end spells in its own way.

Library code writes a template string and names no front end:

    InputError(f"{name} has no time unit.", hint=t"State it with {Option('unit', 'Time=ms')}.")
    warnings.append(Message(t"{clip_name} is not aligned. Run {Command('sync')}."))

The `str` value of a `Message` uses the Python API's spelling. The command line and the window
call `render_message` with a formatter of their own.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from string.templatelib import Template, convert
from typing import Self

# Options and commands whose Python name is not their command-line name with underscores.
_PYTHON_NAMES = {
    "at": "video_time_s",
    "auto": "forget_manual",
    "bitrate": "bitrates",
    "data-bitrate": "data_bitrates",
    "dbc": "dbcs",
    "detection-rate": "detection_rate_hz",
    "end": "end_s",
    "field-of-view": "field_of_view_deg",
    "height": "height_m",
    "horizon": "horizons_s",
    "log-offset": "log_offset_s",
    "map": "mapping",
    "merge-gap": "merge_gap_s",
    "min-duration": "min_duration_s",
    "start": "start_s",
    "unit": "units",
    "wheel-angle": "wheel_angle_deg",
    "wheel-angle-at": "wheel_angle_time_s",
}
_PYTHON_FUNCTIONS = {
    "camera": "set_camera",
    "delete": "delete_drive",
    "devices": "list_devices",
    "discover": "discover_signals",
    "estimate": "estimate_drive",
    "export": "export_drive",
    "formula": "add_formula",
    "friction": "estimate_friction",
    "import": "import_files",
    "info": "drive_info",
    "label": "list_labels",
    "list": "list_library",
    "onnx": "export_onnx",
    "perceive": "perceive_drive",
    "record": "start_recording",
    "relink": "relink_files",
    "rename": "rename_drive",
    "search": "search_drives",
    "sync": "sync_drive",
    "trim": "trim_drive",
}


@dataclass(frozen=True)
class Option:
    """A setting, by its command-line name without dashes, with a suggested `value` if any."""

    name: str
    value: str = ""


@dataclass(frozen=True)
class Command:
    """An operation, by its command-line name."""

    name: str


type Control = Option | Command
type MessagePart = str | Control
type SerializedMessages = list[list[str | list[str]]]
type ControlFormatter = Callable[[Control], str]


class Message(str):
    """A string that keeps the `Option` and `Command` references that it was built from."""

    parts: tuple[MessagePart, ...]

    def __new__(cls, *pieces: MessagePart | Template) -> Self:
        parts = tuple(part for piece in pieces for part in _iter_parts(piece))
        message = super().__new__(cls, _join_parts(parts, format_python_control))
        message.parts = parts
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[MessagePart, ...]]:
        return type(self), self.parts


def render_message(message: str, format_control: ControlFormatter) -> str:
    """Return `message` with each option and command spelled by `format_control`."""
    return _join_parts(message.parts, format_control) if isinstance(message, Message) else message


def list_controls(message: str) -> list[Control]:
    """Return the options and commands that `message` refers to."""
    return [part for part in _iter_parts(message) if not isinstance(part, str)]


def serialize_messages(messages: Iterable[str]) -> SerializedMessages:
    """Return `messages` as JSON values that keep their references, for a cache entry."""
    return [
        [part if isinstance(part, str) else list(astuple(part)) for part in _iter_parts(message)]
        for message in messages
    ]


def deserialize_messages(serialized: SerializedMessages) -> list[str]:
    """Invert `serialize_messages`."""

    def deserialize_part(part: str | list[str]) -> MessagePart:
        if isinstance(part, str):
            return part
        return Command(*part) if len(part) == 1 else Option(*part)

    return [Message(*map(deserialize_part, parts)) for parts in serialized]


def format_python_control(control: Control) -> str:
    """Spell an option as a keyword argument and a command as a function of the Python API."""
    if isinstance(control, Command):
        return f"`canfuse.{_PYTHON_FUNCTIONS.get(control.name, control.name)}()`"
    name = control.name.removeprefix("no-")
    keyword = _PYTHON_NAMES.get(name, name.replace("-", "_"))
    key, separator, value = control.value.rpartition("=")
    if name != control.name:
        return f"`{keyword}=False`"
    if separator and name in ("map", "unit"):
        return f"`{keyword}={ {key: value} }`"
    return f"`{keyword}={control.value}`" if control.value else f"`{keyword}`"


def _iter_parts(piece: object) -> Iterator[MessagePart]:
    """Flatten `piece`, including the messages and exceptions that a template interpolates."""
    match piece:
        case Message():
            yield from piece.parts
        case Option() | Command():
            yield piece
        case BaseException(args=[Message() as message]):
            yield from message.parts
        case Template():
            for item in piece:
                if isinstance(item, str):
                    yield item
                elif item.conversion or item.format_spec:
                    yield format(convert(item.value, item.conversion), item.format_spec)
                else:
                    yield from _iter_parts(item.value)
        case _:
            yield str(piece)


def _join_parts(parts: tuple[MessagePart, ...], format_control: ControlFormatter) -> str:
    return "".join(part if isinstance(part, str) else format_control(part) for part in parts)
