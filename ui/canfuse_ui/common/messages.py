"""Rendering of library messages, with each option and command named as a control of the window."""

from collections.abc import Iterable
from functools import partial

from canfuse.hints import Command, Control, Option, list_controls, render_message

# Each value is the path to a control, by visible text.
COMMAND_CONTROLS = {
    "camera": "Review > Camera",
    "compare": "Train > Compare with and without CAN",
    "delete": "Library > Move to the trash",
    "demo": "Library > Create the demo drive",
    "devices": "Record > Rescan devices",
    "discover": "Review > Bus > Find signals",
    "estimate": "Review > Camera > Estimate",
    "evaluate": "Train > Evaluate on the checked drives",
    "export": "Review > Export",
    "formula": "Review > Signals > Formula",
    "friction": "Library > Estimate friction",
    "import": "Library > Import files",
    "info": "Review",
    "label": "Review > Labels",
    "list": "Library",
    "onnx": "Train > Export as ONNX",
    "perceive": "Review > Objects > Find road users",
    "play": "Review",
    "record": "Record",
    "relink": "Library > Find moved files",
    "rename": "Library > Rename",
    "search": "Search",
    "sync": "Review > Sync",
    "train": "Train",
    "trim": "Review > Export > Trim",
}
# A key "COMMAND OPTION" takes precedence in a message that also refers to COMMAND.
OPTION_CONTROLS = {
    "arch": "Network",
    "at": "Pin",
    "augment": "Augmentations",
    "auto": "Sync automatically",
    "balance": "Balance curves",
    "batch-size": "Batch size",
    "bitrate": "Bit rate",
    "blur": "Blur",
    "boxes": "Save boxes",
    "cache-gb": "Frame cache",
    "camera": "Forward camera",
    "camera-mode": "Camera mode",
    "cameras": "Cameras",
    "can": "Adapter",
    "clip": "Clip",
    "data-bitrate": "CAN FD",
    "dbc": "Add a DBC",
    "dbc-library": "DBC library",
    "detection-rate": "Detections",
    "detector": "Detector",
    "device": "Device",
    "encoding": "Text encoding",
    "end": "End here",
    "epochs": "Epochs",
    "field-of-view": "Field of view",
    "folds": "Cross-validation folds",
    "frames": "Input frames",
    "frozen": "Freeze the backbone",
    "gauges": "Gauges",
    "height": "Height",
    "horizon": "Horizon",
    "label": "Label",
    "labels": "Labels",
    "learning-rate": "Learning rate",
    "leave-one-out": "Leave-one-out ablation",
    "left-hand-traffic": "Left-hand traffic",
    "link": "Link instead of copying",
    "location": "Include the location",
    "log-offset": "Log offset",
    "map": "Source signal",
    "max-steps": "Maximum steps",
    "merge-gap": "Join gaps up to",
    "min-duration": "Minimum duration",
    "mirrored": "Mirrored video",
    "model": "Models",
    "note": "Note",
    "nudge": "Nudge",
    "obd": "Request OBD-II values",
    "out": "Name",
    "overlay": "Video with the overlay",
    "patience": "Patience",
    "pose-model": "Pose model",
    "preset": "Preset",
    "pretrained": "Pretrained weights",
    "rate": "Rate",
    "remove-dbc": "Remove this DBC",
    "reset": "Remove the trim",
    "seeds": "Seeds",
    "signals": "Signals",
    "speed": "Also predict speed",
    "start": "Start here",
    "start-from": "Start from",
    "sync start": "Pin",
    "tag": "Tag",
    "unit": "Units",
    "vehicle": "Vehicle",
    "vin": "Include the VIN",
    "weights": "Weights directory",
    "wheel-angle": "Wheel angle",
}
COMMAND_LINE_COMMANDS = {"simulate"}
COMMAND_LINE_OPTIONS = {
    *("backbone", "depth", "edges", "estimator", "fit", "frames-ahead", "fusion"),
    *("include-seen", "json", "overwrite", "prepare", "remove", "report", "seconds"),
    *("seed", "traffic", "verbose", "video", "wait", "wheel-angle-at"),
}


def format_message(message: str) -> str:
    """Return `message` as plain text that names the window's controls."""
    commands = [control.name for control in list_controls(message) if isinstance(control, Command)]
    return render_message(message, partial(_format_control, commands))


def join_messages(messages: Iterable[str | None], separator: str = "\n") -> str:
    """Format and join `messages`, skipping empty ones."""
    return separator.join(format_message(message) for message in messages if message)


def has_option(message: str, option_names: Iterable[str]) -> bool:
    """Return whether `message` refers to any of `option_names`."""
    names = {control.name for control in list_controls(message) if isinstance(control, Option)}
    return not names.isdisjoint(option_names)


def _format_control(commands: list[str], control: Control) -> str:
    if isinstance(control, Command):
        path = COMMAND_CONTROLS.get(control.name)
        return f"“{path}”" if path else f"the command line's {control.name} command"
    name = control.name.removeprefix("no-")
    keys = [*(f"{command} {name}" for command in commands), name]
    path = next(filter(None, map(OPTION_CONTROLS.get, keys)), None)
    if path is None:
        return f"the command line's {control.name.replace('-', ' ')} setting"
    value = control.value if name == control.name else "off"
    return f"“{path}: {value}”" if value else f"“{path}”"
