"""The menu bar and the navigation bar, which share their actions."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMenu

from canfuse.signals.display import SPEED_UNITS
from canfuse.storage.home import get_drives_directory
from canfuse_ui.common.navigation import NavigationBar
from canfuse_ui.common.settings import SPEED_UNIT_KEY, THEME_KEY, THEME_TITLES, get_settings
from canfuse_ui.common.widgets import create_action
from canfuse_ui.shell.desktop_entry import install_desktop_entry
from canfuse_ui.shell.dialogs import AboutDialog, SettingsDialog, ShortcutSheet

if TYPE_CHECKING:
    from canfuse_ui.review.page import ReviewPage
    from canfuse_ui.window import MainWindow

PAGE_ICONS = {
    "Library": "view-list-outline",
    "Search": "magnify",
    "Review": "play-box-outline",
    "Record": "record-circle-outline",
    "Train": "school-outline",
}
_SAVED_LAYOUTS_KEY = "saved_layouts"


class WindowMenus(QObject):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window = window
        self._review_actions: list[QAction] = []
        self._checked_conditions: dict[QAction, Callable[[], bool]] = {}
        self.navigation_bar = NavigationBar("navigation")
        bar = window.menuBar()
        self._fill_file_menu(bar.addMenu("&File"))
        self._fill_edit_menu(bar.addMenu("&Edit"))
        self._fill_view_menu(bar.addMenu("&View"))
        self._fill_plot_menu(bar.addMenu("&Plot"))
        self._fill_help_menu(bar.addMenu("&Help"))
        self.navigation_bar.add_spacer()
        for action, text in (
            (self.undo_action, "Undo"),
            (self.redo_action, "Redo"),
            (self._settings_action, "Settings"),
        ):
            action.setIconText(text)
            self.navigation_bar.add_button(action)
        self.update_actions()

    def update_actions(self) -> None:
        review = self._window.review if self._window.current_page == "Review" else None
        for action in self._review_actions:
            action.setEnabled(review is not None)
        for action, is_checked in self._checked_conditions.items():
            action.setChecked(is_checked())
        stack = review.session.undo_stack if review else None
        for action, verb, title in (
            (self.undo_action, "Undo", stack.undoText() if stack else ""),
            (self.redo_action, "Redo", stack.redoText() if stack else ""),
        ):
            action.setText(f"{verb} {title}".strip())
            action.setEnabled(
                bool(stack and (stack.canUndo if verb == "Undo" else stack.canRedo)())
            )

    def _fill_file_menu(self, menu: QMenu) -> None:
        window, drives = self._window, self._window.drives

        def call_in_library(action: Callable[[], object]) -> Callable[[], object]:
            def show_and_call() -> None:
                window.show_page("Library")
                action()

            return show_and_call

        add_action = partial(self._add_action, menu)
        add_action(
            "Import files…", call_in_library(drives.request_files), "file-plus-outline", "Ctrl+I"
        )
        add_action(
            "Import a folder…", call_in_library(drives.request_directory), "folder-plus-outline"
        )
        add_action("Open a drive…", self._request_drive, "folder-open-outline", "Ctrl+O")
        add_action("Create the demo drive", call_in_library(drives.create_demo), "creation")
        menu.addSeparator()
        self._add_review_action(
            menu, "Export…", lambda review: review.show_panel("Export"), "export-variant", "Ctrl+E"
        )
        menu.addSeparator()
        self._settings_action = add_action(
            "Settings…", lambda: SettingsDialog(window).open(), "cog-outline", "Ctrl+,"
        )
        add_action("Quit", window.close, "", "Ctrl+Q")

    def _fill_edit_menu(self, menu: QMenu) -> None:
        add_action = partial(self._add_review_action, menu)
        self.undo_action = add_action(
            "Undo", lambda review: review.session.undo(), "undo", "Ctrl+Z"
        )
        self.redo_action = add_action(
            "Redo", lambda review: review.session.redo(), "redo", "Ctrl+Shift+Z"
        )
        menu.addSeparator()
        add_action("Mark a label's start", lambda review: review.labels.mark_start(), "", "I")
        add_action("Mark a label's end", lambda review: review.labels.mark_end(), "", "O")
        add_action(
            "Remove the selected labels", lambda review: review.labels.remove_selected(), "", "Del"
        )

    def _fill_view_menu(self, menu: QMenu) -> None:
        window, settings = self._window, get_settings()
        for number, (title, icon) in enumerate(PAGE_ICONS.items(), 1):
            action = self._add_action(menu, title, partial(window.show_page, title), icon)
            keys = [f"Ctrl+{number}", *(["Ctrl+F"] if title == "Search" else [])]
            action.setShortcuts([QKeySequence(key) for key in keys])
            self._make_checkable(action, partial(lambda page: window.current_page == page, title))
            self.navigation_bar.add_button(action)
        menu.addSeparator()
        self.layout_menu = menu.addMenu("Layout")
        self.layout_menu.aboutToShow.connect(self._fill_layout_menu)
        self._review_actions.append(self.layout_menu.menuAction())
        theme_menu, unit_menu = menu.addMenu("Theme"), menu.addMenu("Speed unit")
        for name, title in THEME_TITLES.items():
            action = self._add_action(
                theme_menu, title, partial(settings.set_value, THEME_KEY, name)
            )
            self._make_checkable(action, partial(lambda value: settings.theme_name == value, name))
        for unit in SPEED_UNITS:
            action = self._add_action(
                unit_menu, unit, partial(settings.set_value, SPEED_UNIT_KEY, unit)
            )
            self._make_checkable(action, partial(lambda value: settings.speed_unit == value, unit))
        menu.addSeparator()
        self._add_action(
            menu, "Refresh the library", window.drives.refresh_entries, "refresh", "F5"
        )

    def _fill_plot_menu(self, menu: QMenu) -> None:
        add_action = partial(self._add_review_action, menu)
        add_action("Show the whole drive", lambda review: review.player.plots.show_whole_drive())
        add_action("XY plot…", lambda review: review.player.plots.open_xy_plot())
        add_action("Formula…", lambda review: review.player.plots.open_formula_dialog())

    def _fill_help_menu(self, menu: QMenu) -> None:
        window, add_action = self._window, partial(self._add_action, menu)
        add_action(
            "Keyboard shortcuts", lambda: ShortcutSheet(window).show(), "keyboard-outline", "F1"
        )
        if sys.platform == "linux":
            add_action(
                "Add canfuse to the application menu",
                lambda: window.status_bar.showMessage(f"Wrote {install_desktop_entry()}."),
            )
        add_action("About canfuse", lambda: AboutDialog(window).open(), "information-outline")

    def _fill_layout_menu(self) -> None:
        menu, settings = self.layout_menu, get_settings()
        layouts = settings.get_value(_SAVED_LAYOUTS_KEY, dict[str, str]())
        if not (review := self._window.review):
            return

        def save_layout() -> None:
            name = QInputDialog.getText(self._window, "Save this layout", "Name")[0].strip()
            if name:
                settings.set_value(_SAVED_LAYOUTS_KEY, layouts | {name: review.save_layout()})

        menu.clear()
        menu.addAction("Default", review.reset_layout)
        for name, layout in layouts.items():
            menu.addAction(name.replace("&", "&&"), partial(review.restore_layout, layout))
        menu.addSeparator()
        menu.addAction("Save this layout…", save_layout)
        for name in layouts:
            remaining = {key: layout for key, layout in layouts.items() if key != name}
            menu.addAction(
                f"Delete “{name.replace('&', '&&')}”",
                partial(settings.set_value, _SAVED_LAYOUTS_KEY, remaining),
            )

    def _request_drive(self) -> None:
        directory = get_drives_directory()
        if path := QFileDialog.getExistingDirectory(self._window, "Open a drive", str(directory)):
            self._window.open_drive(Path(path))

    def _add_action(
        self, menu: QMenu, text: str, action: Callable[[], object], icon: str = "", key: str = ""
    ) -> QAction:
        menu.addAction(result := create_action(self._window, text, action, icon, key))
        return result

    def _add_review_action(
        self,
        menu: QMenu,
        text: str,
        action: Callable[[ReviewPage], object],
        icon: str = "",
        key: str = "",
    ) -> QAction:
        """Add an action that is enabled only while a drive is displayed."""
        window = self._window
        result = self._add_action(
            menu, text, lambda: window.review and action(window.review), icon, key
        )
        self._review_actions.append(result)
        return result

    def _make_checkable(self, action: QAction, is_checked: Callable[[], bool]) -> None:
        action.setCheckable(True)
        action.triggered.connect(self.update_actions)
        self._checked_conditions[action] = is_checked
