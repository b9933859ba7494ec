"""The light and dark themes: palette, series colours and icons.

Each widget receives `QEvent.Type.PaletteChange` after the theme has changed.
"""

from dataclasses import dataclass
from pathlib import Path
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from canfuse_ui.common.settings import get_settings

RESOURCE_DIRECTORY = Path(__file__).parents[1] / "resources"


@dataclass(frozen=True)
class Theme:
    """Colours as `#rrggbb`."""

    is_dark: bool
    window: str
    surface: str  # The background of plots, tables and fields.
    raised: str  # The background of buttons and of alternate rows.
    border: str  # Also grid lines.
    text: str
    muted_text: str
    accent: str
    accent_text: str  # Text on `accent`.
    selection: str
    warning: str
    error: str
    success: str
    series: tuple[str, ...]


LIGHT_THEME = Theme(
    is_dark=False,
    window="#f1f3f6",
    surface="#ffffff",
    raised="#f8f9fb",
    border="#d5d9e0",
    text="#1c2129",
    muted_text="#636c79",
    accent="#1667d9",
    accent_text="#ffffff",
    selection="#d7e6fc",
    warning="#a85f00",
    error="#c62f35",
    success="#1a7f46",
    series=("#1667d9", "#e06c00", "#14934f", "#d1344b", "#8250df", "#0a8fa3", "#a07800", "#c43d9b"),
)
DARK_THEME = Theme(
    is_dark=True,
    window="#1d2128",
    surface="#14171c",
    raised="#282d36",
    border="#373e49",
    text="#e3e7ed",
    muted_text="#949dab",
    accent="#4d9bff",
    accent_text="#0b1420",
    selection="#24446e",
    warning="#f0b040",
    error="#ff7078",
    success="#4ecb83",
    series=("#4d9bff", "#ff9d42", "#4ecb83", "#ff6b7f", "#b491ff", "#3ccbdd", "#e3c94c", "#f481cf"),
)
# Icons keep a reference to these objects, so that they follow the theme when they are repainted.
_ICON_COLOURS = {
    role: QColor(getattr(LIGHT_THEME, role))
    for role in ("text", "muted_text", "accent", "accent_text", "warning", "error", "success")
}


def get_theme() -> Theme:
    """Return the theme that matches the application's palette."""
    return DARK_THEME if QApplication.palette().window().color().lightness() < 128 else LIGHT_THEME


def get_series_colour(index: int) -> QColor:
    """Return the colour of the curve with this `index`. The colours repeat after eight."""
    series = get_theme().series
    return QColor(series[index % len(series)])


def get_icon(name: str, role: str = "text") -> QIcon:
    """Return the Material Design icon `name`, such as `play`, in the `Theme` colour `role`."""
    import qtawesome

    icon: QIcon = qtawesome.icon(
        f"mdi6.{name}", color=_ICON_COLOURS[role], color_disabled=QColor(128, 134, 144, 130)
    )
    return icon


def apply_theme() -> None:
    """Apply the stored theme, or the system's colour scheme, to the application."""
    is_system_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    name = get_settings().theme_name
    theme = DARK_THEME if name == "dark" or (name != "light" and is_system_dark) else LIGHT_THEME
    for role, colour in _ICON_COLOURS.items():
        colour.setRgba(QColor(getattr(theme, role)).rgba())
    style_sheet = Template((RESOURCE_DIRECTORY / "style.qss").read_text("utf-8")).substitute(
        vars(theme),
        resources=RESOURCE_DIRECTORY.as_posix(),
        checked=LIGHT_THEME.accent,  # The check mark is white in both themes.
        disabled_text=_get_disabled_colour(theme).name(QColor.NameFormat.HexArgb),
    )
    application = QApplication.instance()
    if isinstance(application, QApplication) and application.styleSheet() != style_sheet:
        if not application.styleSheet():
            application.setStyle("fusion")
        application.setPalette(_create_palette(theme))
        application.setStyleSheet(style_sheet)


def _get_disabled_colour(theme: Theme) -> QColor:
    colour = QColor(theme.muted_text)
    colour.setAlpha(150)
    return colour


def _create_palette(theme: Theme) -> QPalette:
    roles = QPalette.ColorRole
    palette = QPalette(QColor(theme.raised), QColor(theme.window))
    text_roles = (roles.WindowText, roles.Text, roles.ButtonText, roles.HighlightedText)
    colours = {
        roles.Base: theme.surface,
        roles.AlternateBase: theme.raised,
        roles.Mid: theme.border,
        roles.PlaceholderText: theme.muted_text,
        roles.Highlight: theme.selection,
        roles.Accent: theme.accent,
        roles.Link: theme.accent,
        roles.ToolTipBase: theme.raised,
        roles.ToolTipText: theme.text,
    } | dict.fromkeys(text_roles, theme.text)
    for role, colour in colours.items():
        palette.setColor(role, QColor(colour))
    for role in text_roles:
        palette.setColor(QPalette.ColorGroup.Disabled, role, _get_disabled_colour(theme))
    return palette
