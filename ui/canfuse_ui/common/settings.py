"""The window's stored settings, in `window.ini` in the home directory."""

import json
from functools import cache
from pathlib import Path

from PySide6.QtCore import QLocale, QSettings, Signal

from canfuse.signals.display import SpeedUnit
from canfuse.storage.home import get_home_directory

SPEED_UNIT_KEY = "speed_unit"
THEME_KEY = "theme"
THEME_TITLES = {"system": "As the system", "light": "Light", "dark": "Dark"}
TAG_HOTKEYS_KEY = "tag_hotkeys"
_DEFAULT_HOTKEY_TAGS = ("exclude", "turn", "lane change", "hard braking", "stopped", "", "", "", "")


class Settings(QSettings):
    """Stores JSON values, since an INI file loses the type of a boolean or a one-item list."""

    changed = Signal(str)  # The key.

    def get_value[Value](self, key: str, default: Value) -> Value:
        """Return the stored value, or `default` if it is absent or not of `default`'s type."""
        try:
            value = json.loads(str(self.value(key, "")))
        except ValueError:
            return default
        return value if isinstance(value, type(default)) else default

    def set_value(self, key: str, value: object) -> None:
        """Store a JSON-serializable `value`, and emit `changed` if it is new."""
        if (text := json.dumps(value)) != self.value(key):
            self.setValue(key, text)
            self.changed.emit(key)

    @property
    def speed_unit(self) -> SpeedUnit:
        is_imperial = QLocale().measurementSystem() != QLocale.MeasurementSystem.MetricSystem
        default = "mph" if is_imperial else "km/h"
        return "mph" if self.get_value(SPEED_UNIT_KEY, default) == "mph" else "km/h"

    @property
    def theme_name(self) -> str:
        return name if (name := self.get_value(THEME_KEY, "")) in THEME_TITLES else "system"

    @property
    def hotkey_tags(self) -> list[str]:
        """The tag of each of the keys 1 to 9, or an empty string."""
        tags = list(map(str, self.get_value(TAG_HOTKEYS_KEY, list(_DEFAULT_HOTKEY_TAGS))))
        return tags if len(tags) == len(_DEFAULT_HOTKEY_TAGS) else list(_DEFAULT_HOTKEY_TAGS)


def get_settings() -> Settings:
    """Return the one `Settings` instance of the current home directory."""
    return _open_settings(get_home_directory() / "window.ini")


@cache
def _open_settings(path: Path) -> Settings:
    return Settings(str(path), QSettings.Format.IniFormat)
