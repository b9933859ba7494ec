"""The stored choice of gauges and cameras, and the menus that edit it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, override

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction, QMouseEvent
from PySide6.QtWidgets import QMenu, QToolButton, QWidget

from canfuse.drawing.style import DEFAULT_GAUGES, GAUGE_TITLES, LAYOUT_TITLES, ViewStyle
from canfuse.video.camera_names import format_camera_title
from canfuse_ui.common.settings import SPEED_UNIT_KEY, get_settings
from canfuse_ui.common.theme import get_icon

if TYPE_CHECKING:
    from canfuse.export.video.options import VideoArguments

_GAUGES_KEY, _LAYOUT_KEY, _HIDDEN_CAMERAS_KEY = "gauges", "camera_layout", "hidden_cameras"
STYLE_KEYS = (_GAUGES_KEY, _LAYOUT_KEY, _HIDDEN_CAMERAS_KEY, SPEED_UNIT_KEY)
_FORWARD_ONLY = "forward"
_DEFAULT_LISTS: dict[str, list[str]] = {_GAUGES_KEY: list(DEFAULT_GAUGES), _HIDDEN_CAMERAS_KEY: []}


def read_view_style(camera_names: Iterable[str] = ()) -> ViewStyle:
    """Return the stored style for a drive whose other cameras are `camera_names`."""
    layout, hidden_names = _read_layout(), _read_names(_HIDDEN_CAMERAS_KEY)
    return ViewStyle(
        [name for name in GAUGE_TITLES if name in _read_names(_GAUGES_KEY)],
        get_settings().speed_unit,
        tuple(
            name for name in camera_names if name not in hidden_names and layout != _FORWARD_ONLY
        ),
        "grid" if layout == "grid" else "pip",
    )


def build_video_arguments(style: ViewStyle, *, location: bool) -> tuple[VideoArguments, str]:
    """Return the export arguments that reproduce `style`, and a note on what they leave out."""
    gauges = [name for name in style.gauges if location or name != "map"]
    arguments: VideoArguments = {
        # The default is not named, so that a drive without one of its gauges causes no warning.
        "gauges": ["default", *gauges[len(DEFAULT_GAUGES) :]]
        if {*DEFAULT_GAUGES} <= {*gauges}
        else gauges,
        "speed_unit": style.speed_unit,
        "cameras": style.cameras,
        "layout": style.layout if style.cameras else None,
        "location": location,
    }
    is_map_omitted = len(gauges) < len(style.gauges)
    return arguments, "The mini-map was left out: it needs “Include the location”." * is_map_omitted


class OptionMenu(QMenu):
    """A menu of check boxes that stays open while they are clicked."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._state_getters: dict[QAction, Callable[[], bool]] = {}
        self.aboutToShow.connect(self._update_states)

    def add_check_box(self, title: str) -> QAction:
        """Add an option that is not stored."""
        action = self.addAction(title.replace("&", "&&"))
        action.setCheckable(True)
        return action

    def add_gauges(self) -> None:
        for name, title in GAUGE_TITLES.items():
            self._add_list_item(title, _GAUGES_KEY, name, is_inverted=False)

    def set_cameras(self, camera_names: Iterable[str]) -> None:
        """Replace the menu's items by the layouts and `camera_names`."""
        self._state_getters.clear()
        self.clear()
        for layout, title in ((_FORWARD_ONLY, "Forward camera only"), *LAYOUT_TITLES.items()):
            self._add_stored_option(
                title,
                partial(_is_layout, layout),
                partial(get_settings().set_value, _LAYOUT_KEY, layout),
            )
        self.addSeparator()
        for name in camera_names:
            title = format_camera_title(name)
            self._add_list_item(title, _HIDDEN_CAMERAS_KEY, name, is_inverted=True)

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        action = self.actionAt(event.position().toPoint())
        if action and action.isCheckable():
            action.trigger()
        else:
            super().mouseReleaseEvent(event)

    def _add_list_item(self, title: str, key: str, name: str, *, is_inverted: bool) -> None:
        self._add_stored_option(
            title,
            lambda: (name in _read_names(key)) != is_inverted,
            lambda: get_settings().set_value(key, sorted(_read_names(key) ^ {name})),
        )

    def _add_stored_option(
        self, title: str, is_checked: Callable[[], bool], store: Callable[[], None]
    ) -> None:
        def store_and_update() -> None:
            store()
            self._update_states()

        action = self.add_check_box(title)
        self._state_getters[action] = is_checked
        action.triggered.connect(store_and_update)

    def _update_states(self) -> None:
        for action, is_checked in self._state_getters.items():
            action.setChecked(is_checked())


class OptionButton(QToolButton):
    """Opens its `options` menu, and takes no focus, so that Space still toggles playback."""

    def __init__(self, icon_name: str, title: str, *, shows_title: bool = False) -> None:
        super().__init__(autoRaise=True)
        self.setText(title)
        self.setToolTip(title)
        self.options = OptionMenu(self)
        self.setIcon(get_icon(icon_name))
        self.setIconSize(QSize(18, 18))
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        if shows_title:
            self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.clicked.connect(self._show_options)

    def _show_options(self) -> None:
        self.options.popup(self.mapToGlobal(self.rect().bottomLeft()))


def _read_layout() -> str:
    return get_settings().get_value(_LAYOUT_KEY, "pip")


def _is_layout(layout: str) -> bool:
    return _read_layout() == layout


def _read_names(key: str) -> set[str]:
    return set(map(str, get_settings().get_value(key, _DEFAULT_LISTS[key])))
