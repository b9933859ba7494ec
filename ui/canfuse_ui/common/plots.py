"""Colours, axes and buttons that the plots of all pages share."""

import math
import zlib
from collections.abc import Callable
from typing import Any, override

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QObject, QSize, Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QToolButton, QWidget

from canfuse.signals.display import format_clock_time
from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.widgets import call_with_error_dialog

CURSOR_COLOUR = QColor(225, 60, 60)
SECONDARY_COLOUR = (240, 130, 20)
LINE_COLOUR = (60, 130, 210)
_TAG_HUES = {
    "exclude": 0,
    "stopped": 40,
    "turn": 120,
    "lane change": 275,
    "hard braking": 325,
    "motorway": 215,
    "residential": 180,
}


def with_alpha(colour: QColor, alpha: int) -> QColor:
    return QColor(colour.red(), colour.green(), colour.blue(), alpha)


def get_tag_colour(tag: str) -> QColor:
    hue = _TAG_HUES.get(tag, 70 + zlib.crc32(tag.encode()) % 250)
    return QColor.fromHsv(hue, 190, 210)


def create_tool_button(
    icon_name: str, tooltip: str, action: Callable[[], object], text: str = ""
) -> QToolButton:
    """Return a flat button that takes no focus, so that Space still toggles playback."""
    button = QToolButton(autoRaise=True)
    button.setIcon(get_icon(icon_name))
    button.setIconSize(QSize(18, 18))
    button.setText(text or tooltip)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    if text:
        button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    button.clicked.connect(lambda: call_with_error_dialog(button, action))
    return button


class ClockAxis(pg.AxisItem):  # type: ignore[misc]
    @override
    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        decimals = max(math.ceil(-math.log10(spacing)), 0)
        return [format_clock_time(value, decimals) for value in values]


def create_plot(widget: QWidget, **options: Any) -> Any:
    """Return a PlotItem that follows the theme of `widget`, without a menu or buttons."""
    plot = pg.PlotItem(enableMenu=False, **options)
    plot.hideButtons()
    plot.getAxis("left").setWidth(48)
    plot.getAxis("left").setStyle(hideOverlappingLabels=True)
    widget.installEventFilter(_ThemeFilter(plot, widget.palette()))
    return plot


class _ThemeFilter(QObject):
    """Recolours the plot that owns it, and the plot's view, when the watched palette changes."""

    def __init__(self, plot: Any, palette: QPalette) -> None:
        super().__init__(plot)
        self._apply_palette(palette)

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.PaletteChange and isinstance(watched, QWidget):
            self._apply_palette(watched.palette())
        return False

    def _apply_palette(self, palette: QPalette) -> None:
        plot: Any = self.parent()
        for side in ("left", "bottom"):
            plot.getAxis(side).setPen(palette.mid().color())
            plot.getAxis(side).setTextPen(palette.text().color())
        for _, label in plot.legend.items if plot.legend else ():
            label.setText(label.text, color=palette.text().color())
        if plot.legend:
            plot.legend.setLabelTextColor(palette.text().color())
        if view := plot.getViewWidget():
            view.setBackground(palette.base().color())
