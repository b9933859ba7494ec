"""The Map panel: the route, the signal that colours it, and the opt-in background tiles."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QInputDialog, QLabel, QWidget

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.playback.route import Route, load_route
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse_ui.common.jobs import LatestJobRunner
from canfuse_ui.common.messages import format_message
from canfuse_ui.common.plots import create_tool_button
from canfuse_ui.common.settings import SPEED_UNIT_KEY, get_settings
from canfuse_ui.common.widgets import call_with_error_dialog, create_column, create_hint, create_row
from canfuse_ui.map.painting import RouteColouring
from canfuse_ui.map.tiles import DEFAULT_URL_TEMPLATE, TileSource
from canfuse_ui.map.view import MapView
from canfuse_ui.plots.series import format_signal_value, get_state_names
from canfuse_ui.plots.signal_picker import SignalPicker
from canfuse_ui.review.session import ReviewSession

TILE_URL_KEY = "map/tile_url"
_COLOUR_KEY = "map/colour_signal"
_COLOUR_QUANTILES = (0.01, 0.99)  # An outlier must not compress the colour scale.
_NO_ROUTE_TEXT = (
    "There is no route to draw. Add a GPS track to this drive, or estimate its motion from the "
    "video in the Camera panel."
)
_CONSENT_TEXT = (
    "The map's background comes from the tile server below. Each request tells that server "
    "which area you are looking at, and so where you drove. It stays on for this drive only."
)


@dataclass(frozen=True)
class _LoadedRoute:
    drive: Drive
    route: Route | None
    signal: Signal | None = None  # Without samples: its name, unit and states.
    values: Floats | None = None  # At the route's points.


class MapPanel(QWidget):
    """Loads the route in the background, and only once the panel is visible."""

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._loaded: _LoadedRoute | None = None
        self._is_stale = True
        self._loader = LatestJobRunner(self)
        self._loader.succeeded.connect(self._show_route)
        self._loader.failed.connect(self._on_failed)
        self.view = MapView(session.clock)
        self.picker = SignalPicker()
        self.picker.setToolTip("The signal that colours the route")
        self.background = QCheckBox("Background")
        self.background.setToolTip("Download map tiles. This needs GPS positions.")
        self.background.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.fit_button = create_tool_button(
            "fit-to-screen-outline", "Show the whole route", self.view.fit_route
        )
        self.note = create_hint()
        controls = create_row(self.picker, self.background, self.fit_button)
        controls.setStretchFactor(self.picker, 1)
        layout = create_column(controls, self.view, self.note)
        layout.setStretchFactor(self.view, 1)
        layout.setContentsMargins(9, 4, 9, 4)
        layout.setSpacing(4)
        self.setLayout(layout)
        self.picker.currentIndexChanged.connect(self._on_signal_selected)
        self.background.clicked.connect(self._on_background_clicked)
        session.reloaded.connect(self._on_reloaded)
        get_settings().changed.connect(self._on_setting_changed)
        self._on_reloaded()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._load_route()

    def _on_reloaded(self) -> None:
        self.picker.set_signals(self._session.drive, get_settings().get_value(_COLOUR_KEY, ""))
        self._is_stale = True
        self._load_route()

    def _on_signal_selected(self) -> None:
        get_settings().set_value(_COLOUR_KEY, self.picker.get_name())
        self._is_stale = True
        self._load_route()

    def _on_setting_changed(self, key: str) -> None:
        if key == SPEED_UNIT_KEY and self._loaded:
            self._show_route(self._loaded)

    def _load_route(self) -> None:
        if not (self._is_stale and self.isVisible()):
            return
        drive, name, previous = self._session.drive, self.picker.get_name(), self._loaded

        def load_coloured_route(_: object) -> _LoadedRoute:
            route = previous.route if previous and previous.drive is drive else load_route(drive)
            if not route:
                return _LoadedRoute(drive, None)
            signal = drive.signal(name)
            states = get_state_names(drive, name)
            description = Signal(name, np.empty(0), np.empty(0), signal.unit, signal.kind, states)
            return _LoadedRoute(drive, route, description, resample(signal, route.time_s))

        self._is_stale = False
        self._loader.request_job(load_coloured_route)

    def _on_failed(self, message: str) -> None:
        self.view.show_message(format_message(message))

    def _show_route(self, loaded: _LoadedRoute) -> None:
        self._loaded = loaded
        if loaded.route and loaded.signal is not None and loaded.values is not None:
            self.view.show_route(loaded.route, _compute_colouring(loaded.signal, loaded.values))
        else:
            self.view.show_message(_NO_ROUTE_TEXT)
        self.picker.setEnabled(loaded.route is not None)
        self.fit_button.setEnabled(loaded.route is not None)
        self.background.setEnabled(bool(loaded.route and loaded.route.is_georeferenced))
        self._update_note()

    def _update_note(self) -> None:
        route, tiles, text = self.view.route, self.view.tiles, ""
        if route and not route.is_georeferenced:
            text = "Estimated by dead reckoning, so it drifts."
        elif tiles:
            text = f"A tile is missing: {tiles.error_text}" if tiles.error_text else ""
            text = f"{tiles.attribution}. {text}".strip()
        self.note.setText(text)
        self.note.setVisible(bool(text))

    def _on_background_clicked(self, is_checked: bool) -> None:
        self.background.setChecked(False)  # Until the user has confirmed the server.
        self.view.set_tiles(None)
        self._update_note()
        if not is_checked:
            return
        dialog = QInputDialog(self)
        dialog.setWindowTitle("Download a background map?")
        dialog.setLabelText(_CONSENT_TEXT)
        dialog.setTextValue(get_settings().get_value(TILE_URL_KEY, DEFAULT_URL_TEMPLATE))
        dialog.setOkButtonText("Download tiles")
        for label in dialog.findChildren(QLabel):
            label.setWordWrap(True)
            label.setMinimumWidth(440)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.textValueSelected.connect(
            lambda text: call_with_error_dialog(self, lambda: self._enable_tiles(text.strip()))
        )
        dialog.open()

    def _enable_tiles(self, url_template: str) -> None:
        tiles = TileSource(self, url_template)
        tiles.tile_loaded.connect(self._update_note)
        get_settings().set_value(TILE_URL_KEY, url_template)
        self.view.set_tiles(tiles)
        self.background.setChecked(True)
        self._update_note()


def _compute_colouring(signal: Signal, values: Floats) -> RouteColouring:
    low = high = math.nan
    if len(finite_values := values[np.isfinite(values)]):
        low, high = np.quantile(finite_values, _COLOUR_QUANTILES).tolist()
        if signal.kind == "state" or low == high:
            low, high = float(finite_values.min()), float(finite_values.max())
    fractions = np.clip((values - low) / (high - low or 1), 0, 1)
    return RouteColouring(fractions, *(format_signal_value(signal, value) for value in (low, high)))
