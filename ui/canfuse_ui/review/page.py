"""The Review page: the player, with dockable panels around it."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, cast, override

from PySide6.QtCore import QByteArray, QCoreApplication, QEvent, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit, QMainWindow, QWidget

from canfuse.drive.info import is_undecoded
from canfuse.playback.renderer import Playback
from canfuse.progress import Progress
from canfuse_ui.common.jobs import JobThread, shut_down_jobs
from canfuse_ui.common.navigation import NavigationBar
from canfuse_ui.common.widgets import (
    add_shortcuts,
    call_with_error_dialog,
    create_action,
    create_column,
    wrap_in_widget,
)
from canfuse_ui.review.docks import PanelDock
from canfuse_ui.review.labels_panel import LabelsPanel
from canfuse_ui.review.models_panel import ModelsPanel
from canfuse_ui.review.player import Player
from canfuse_ui.review.session import ReviewSession
from canfuse_ui.review.sync_panel import SyncPanel

if TYPE_CHECKING:
    from canfuse.sync.report import SyncReport
    from canfuse_ui.plots.signal_tree import SignalTree
    from canfuse_ui.review.export_panel import ExportPanel

_LAYOUT_VERSION = 1
_SIDE_WIDTH_PX = (320, 420)  # Minimum and maximum of the default width.
_MIN_BUS_WIDTH_PX = 1000
_PANEL_ICONS = {
    "Signals": "chart-line",
    "Labels": "tag-multiple-outline",
    "Map": "map-outline",
    "Bus": "matrix",
    "Sync": "sync",
    "Camera": "camera-outline",
    "Models": "brain",
    "Objects": "car-search-outline",
    "Export": "export-variant",
}
# The panels that take only the session, and are imported when they are first shown.
_PANEL_CLASSES = {
    "Map": ("map.panel", "MapPanel"),
    "Bus": ("bus.panel", "BusPanel"),
    "Camera": ("review.camera_panel", "CameraPanel"),
    "Objects": ("review.perception_panel", "PerceptionPanel"),
}


class ReviewPage(QMainWindow):
    """By default the side panels share one dock position, with the map below them."""

    def __init__(self, playback: Playback) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self.session = session = ReviewSession(self, playback)
        self.player = Player(session)
        self.setCentralWidget(central_widget := wrap_in_widget(create_column(self.player)))
        central_widget.setContentsMargins(6, 6, 0, 4)
        self.setDockOptions(
            QMainWindow.DockOption.AllowNestedDocks | QMainWindow.DockOption.AllowTabbedDocks
        )
        self.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.panels = NavigationBar("panels")
        self.addToolBar(Qt.ToolBarArea.RightToolBarArea, self.panels)
        self.docks: dict[str, PanelDock] = {}
        for title, icon in _PANEL_ICONS.items():
            self.docks[title] = dock = PanelDock(title, partial(self._create_panel, title))
            dock.setParent(self)
            action = create_action(self, title, partial(self._toggle_panel, title), icon)
            action.setCheckable(True)
            self.panels.add_button(action)
            dock.visibilityChanged.connect(self._on_layout_changed)
        self.labels = cast("LabelsPanel", self.docks["Labels"].panel)
        self.labels.export_requested.connect(lambda: self.show_panel("Export"))
        self.labels.marking_started.connect(lambda: self.show_panel("Labels"))
        self._needs_default_sizes = False
        self._displaced_docks: list[PanelDock] = []  # Closed until the Bus panel closes.
        self.is_layout_automatic = False  # The drive opened a panel, so the layout is not stored.
        self.reset_layout()
        for index in range(9):
            add_shortcuts(self, {str(index + 1): partial(self.labels.toggle_hotkey_label, index)})
        session.reloaded.connect(self._update_available_panels)
        self._update_available_panels()
        session.clock.seek(playback.initial_time_s)

        def extract_thumbnails(progress: Progress) -> None:
            for thumbnails in playback.thumbnails:
                thumbnails.extract_thumbnails(progress)

        JobThread(self, extract_thumbnails).start()

    @property
    def signals(self) -> SignalTree:
        return cast("SignalTree", self.docks["Signals"].panel)

    @property
    def sync(self) -> SyncPanel:
        return cast("SyncPanel", self.docks["Sync"].panel)

    @property
    def models(self) -> ModelsPanel:
        return cast("ModelsPanel", self.docks["Models"].panel)

    @property
    def export(self) -> ExportPanel:
        return cast("ExportPanel", self.docks["Export"].panel)

    def show_panel(self, title: str) -> None:
        """Show the panel `title`, and close those that share its dock position."""
        dock = self.docks[title]
        if not dock.is_exposed:
            dock.show()
            dock.raise_()
            if layout := self.layout():
                layout.activate()  # Qt lists the tabified docks only after it has laid them out.
            for other_dock in self.tabifiedDockWidgets(dock):
                other_dock.hide()
            if title == "Bus" and self._is_bus_below_player():
                self._resize_bus_dock()

    def show_required_panel(self, sync_report: SyncReport | None) -> None:
        """Show the Bus panel for a drive that is not decoded, or Sync for an unaligned clip."""
        drive = self.session.drive
        if sync_report and drive.clips:
            self.sync.show_report(sync_report)
        if not all(clip.entry.sync for clip in drive.clips):
            self.show_panel("Sync")
            self.is_layout_automatic = True
        if is_undecoded(drive) and not drive.catalog.vehicle.name:
            for title in () if drive.catalog.signals else ("Signals", "Map"):
                self.docks[title].hide()
            self.show_panel("Bus")
            self.is_layout_automatic = True

    def reset_layout(self) -> None:
        """Show only the signals and the map."""
        area, docks, self._displaced_docks = Qt.DockWidgetArea, self.docks, []
        for title, dock in docks.items():
            dock.setFloating(False)
            self.removeDockWidget(dock)
            self.addDockWidget(
                area.BottomDockWidgetArea if title == "Bus" else area.RightDockWidgetArea, dock
            )
        for title, dock in docks.items():
            if title not in ("Signals", "Map", "Bus"):
                self.tabifyDockWidget(docks["Signals"], dock)
        for title, dock in docks.items():
            dock.setVisible(title in ("Signals", "Map"))
        self._needs_default_sizes = True
        if self.isVisible():
            self._apply_default_sizes()

    def save_layout(self) -> str:
        """Return the positions and sizes of the docks as text, for `restore_layout`."""
        return bytes(self.saveState(_LAYOUT_VERSION).toHex().data()).decode()

    def restore_layout(self, layout: str) -> None:
        self._displaced_docks = []
        if self.restoreState(QByteArray.fromHex(layout.encode()), _LAYOUT_VERSION):
            self._needs_default_sizes = False
        self._update_available_panels()

    def stop(self) -> None:
        call_with_error_dialog(self, self.session.stop)
        shut_down_jobs(self)
        self.player.stop()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        if self._needs_default_sizes:
            self._apply_default_sizes()

    def _apply_default_sizes(self) -> None:
        self._needs_default_sizes, docks = False, self.docks
        width_px = min(max(self.width() // 5, _SIDE_WIDTH_PX[0]), _SIDE_WIDTH_PX[1])
        side_docks, height_px = [docks["Signals"], docks["Map"]], self.height()
        self.resizeDocks(side_docks, [width_px, width_px], Qt.Orientation.Horizontal)
        heights_px = [height_px * 2 // 3, height_px // 3]
        self.resizeDocks(side_docks, heights_px, Qt.Orientation.Vertical)

    def _is_bus_below_player(self) -> bool:
        dock = self.docks["Bus"]
        is_below = self.dockWidgetArea(dock) == Qt.DockWidgetArea.BottomDockWidgetArea
        return dock.is_exposed and is_below and not dock.isFloating()

    def _resize_bus_dock(self) -> None:
        """Give the Bus panel most of the height and, in a narrow window, the side panels' width."""
        bus_dock = self.docks["Bus"]
        if bus_dock.width() < _MIN_BUS_WIDTH_PX:
            self._displaced_docks = [
                dock
                for dock in self.docks.values()
                if dock.is_exposed and dock is not bus_dock and not dock.isFloating()
            ]
            for dock in self._displaced_docks:
                dock.hide()
        # The player's minimum height must exclude its hidden plots before the dock can grow.
        for widget in filter(None, (self.player, self.centralWidget(), self)):
            QCoreApplication.sendEvent(widget, QEvent(QEvent.Type.LayoutRequest))
        fraction = 0.6 if len(self.session.playback.frames) else 1
        self.resizeDocks([bus_dock], [int(fraction * self.height())], Qt.Orientation.Vertical)

    def _create_panel(self, title: str) -> QWidget:
        panel: QWidget
        match title:
            case "Signals":
                from canfuse_ui.plots.signal_tree import SignalTree

                panel = SignalTree(self.session, self.player.plots)
            case "Labels":
                panel = LabelsPanel(self.session)
            case "Sync":
                panel = SyncPanel(self.session)
                self.player.plot_stack.addWidget(panel.plot)
            case "Models":
                panel = ModelsPanel(self.session)
            case "Export":
                from canfuse_ui.review.export_panel import ExportPanel

                panel = ExportPanel(self.session, self.player.plots.model)
            case _:
                module_name, class_name = _PANEL_CLASSES[title]
                panel = getattr(import_module(f"canfuse_ui.{module_name}"), class_name)(
                    self.session
                )
        if title in ("Signals", "Labels"):
            for field in panel.findChildren(QLineEdit):  # Enter restores the playback keys.
                field.returnPressed.connect(self.player.setFocus)
        return panel

    def _toggle_panel(self, title: str) -> None:
        if self.docks[title].is_exposed:
            self.docks[title].hide()
        else:
            self.show_panel(title)
        self.is_layout_automatic = False
        self.player.setFocus()

    def _update_available_panels(self) -> None:
        """Remove the panels that need video or CAN frames from a drive without them."""
        drive = self.session.drive
        availability = dict.fromkeys(("Sync", "Camera", "Objects"), bool(drive.clips))
        availability["Bus"] = drive.catalog.can_frames > 0
        was_exposed = {title: not dock.isHidden() for title, dock in self.docks.items()}
        for title, is_available in availability.items():
            self.panels.get_action(title).setVisible(is_available)
            if not is_available and was_exposed[title]:
                self.docks[title].hide()
                self.show_panel("Signals")

    def _on_layout_changed(self) -> None:
        for title, dock in self.docks.items():
            self.panels.get_action(title).setChecked(dock.is_exposed)
        plot_stack = self.player.plot_stack
        shows_sync = self.docks["Sync"].is_exposed and self.docks["Sync"].has_panel
        plot_stack.setCurrentWidget(self.sync.plot if shows_sync else self.player.plots)
        # The Bus panel has a plot of its own, and needs the height.
        plot_stack.setVisible(shows_sync or not self._is_bus_below_player())
        if self.docks["Bus"].isHidden():
            displaced_docks, self._displaced_docks = self._displaced_docks, []
            if all(dock.isHidden() for dock in self.docks.values()):
                for dock in displaced_docks:
                    dock.show()
