"""The launcher in a Linux desktop's application menu (XDG Desktop Entry Specification 1.5)."""

import os
import re
import sys
from pathlib import Path

from canfuse.storage.atomic import write_file_atomically
from canfuse_ui.common.theme import RESOURCE_DIRECTORY


def install_desktop_entry() -> Path:
    """Write the user's `canfuse.desktop`, which starts this installation, and return its path."""
    data_directory = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser()
    arguments = [sys.executable, "-P", "-m", "canfuse_ui"]
    if home := os.environ.get("CANFUSE_HOME"):
        arguments = ["env", f"CANFUSE_HOME={Path(home).expanduser().absolute()}", *arguments]
    fields = {
        "Type": "Application",
        "Name": "canfuse",
        "Comment": "Review CAN logs with dashcam video, and train steering models",
        "Exec": " ".join(map(_quote_argument, arguments)),
        "Icon": str(RESOURCE_DIRECTORY / "canfuse.svg"),
        "Categories": "Science;DataVisualization;",
        "StartupWMClass": "canfuse",
    }
    lines = (f"{key}={value}".replace("\\", "\\\\") for key, value in fields.items())
    path = data_directory / "applications" / "canfuse.desktop"
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(("[Desktop Entry]", *lines, "")), "utf-8")
    return path


def _quote_argument(argument: str) -> str:
    escaped = re.sub(r'["`$\\]', r"\\\g<0>", argument).replace("%", "%%")
    return argument if re.fullmatch(r"[\w./=-]+", argument) else f'"{escaped}"'
