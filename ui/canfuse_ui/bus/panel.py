"""Review's Bus panel, which follows the playhead."""

import math
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QWidget

from canfuse.bus.specs import SignalSpec
from canfuse.drive.info import is_undecoded
from canfuse.exploration.changes import rank_changed_bits
from canfuse.exploration.drives import apply_dbc_edits, explore_bus
from canfuse.exploration.explorer import BusExplorer
from canfuse.logs.frames import MessageKey
from canfuse.signals.display import format_clock_time
from canfuse_ui.bus.changes_view import Intervals
from canfuse_ui.bus.view import BusView
from canfuse_ui.common.jobs import run_job
from canfuse_ui.common.widgets import create_button, create_column, create_label
from canfuse_ui.review.session import ReviewSession

_REFRESH_INTERVAL_MS = 100
_MAX_LABEL_SCOPES = 200
_CHANGES_HINT = (
    "Seek to the moment at which something happened, such as a blinker or the brake, or select a "
    "label. The bits that changed then and rarely elsewhere are listed here."
)


class BusPanel(QWidget):
    """Loads the frames when it is first shown. `view` is None until then."""

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self.session = session
        self.view: BusView | None = None
        self._loaded_key: object = None
        self._placeholder = create_label()
        self._layout = create_column(self._placeholder)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(self._layout)
        self._refresh_timer = QTimer(self, singleShot=True, interval=_REFRESH_INTERVAL_MS)
        self._refresh_timer.timeout.connect(self._show_playhead)
        session.clock.position_changed.connect(self._on_position_changed)
        session.reloaded.connect(self._on_reloaded)
        session.labels_changed.connect(self._update_scopes)

    def activate_panel(self) -> None:
        """Load the frames and DBCs, unless those of the session's drive are already shown."""
        drive = self.session.drive
        if not drive.catalog.can_frames:
            self._placeholder.setText("This drive has no CAN frames. Import a log of raw frames.")
        elif (key := drive.inputs.get_signal_cache_key()) != self._loaded_key:
            self._loaded_key = key
            self._placeholder.setText("Loading the frames…")
            job = run_job(self, "Loading the frames", partial(explore_bus, drive), self._on_loaded)
            job.failed.connect(self._on_load_failed)
        self._show_playhead()

    def _on_reloaded(self) -> None:
        if self.isVisible():
            self.activate_panel()

    def _on_load_failed(self) -> None:
        self._loaded_key = None
        self._placeholder.setText("The frames could not be loaded.")

    def _on_loaded(self, explorer: BusExplorer) -> None:
        if self.view:
            # The job may have read the autosave file before the latest edit was stored.
            self.view.store_autosave()
            explorer.editor.load_autosave(self.session.drive.directory)
            self.view.set_explorer(explorer)
        else:
            self.view = self._create_view(explorer)
        start_s, end_s = self.session.clock.span_s
        self.view.message.plot.set_span(start_s, start_s, end_s)
        self._update_scopes()
        self._update_apply_button()
        self._show_playhead()

    def _create_view(self, explorer: BusExplorer) -> BusView:
        from canfuse_ui.review.discovery_panel import DiscoveryPanel  # Slow to import.

        session = self.session
        view = BusView(explorer, session.undo_stack, session.drive.directory, _CHANGES_HINT)
        self.apply_button = create_button(
            "Use in this drive",
            self._apply_edits,
            "Make the edited signals available to plots and exports",
            is_primary=True,
        )
        view.toolbar.addWidget(self.apply_button)
        self.discovery = DiscoveryPanel(session)
        view.detail_tabs.addTab(self.discovery, "Find signals")
        if is_undecoded(session.drive) and not explorer.editor.edits:
            view.detail_tabs.setCurrentWidget(self.discovery)
        self.discovery.field_selected.connect(self._on_field_selected)
        view.edited.connect(self._update_apply_button)
        view.message.plot.time_clicked.connect(session.clock.seek)
        view.changes.search_requested.connect(self._find_changes)
        self._placeholder.hide()
        self._layout.addWidget(view)
        return view

    def _on_field_selected(self, key: MessageKey, signal: SignalSpec) -> None:
        if self.view and key in self.view.explorer.frames:
            signals = self.view.explorer.get_message(key).signals
            names = (item.name for item in signals if item.bits == signal.bits)
            self.view.select_message(key, next(names, signal))

    def _on_position_changed(self) -> None:
        if self.isVisible() and not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def _show_playhead(self) -> None:
        if self.view:
            self.view.show_time(self.session.clock.time_s)

    def _update_apply_button(self) -> None:
        self.apply_button.setEnabled(bool(self.view and self.view.explorer.editor.edits))

    def _update_scopes(self) -> None:
        if not self.view:
            return
        clock = self.session.clock
        scopes: dict[str, Callable[[], Intervals]] = {
            "At the playhead": lambda: [(clock.time_s, clock.time_s)]
        }
        labels = [item for item in self.session.labels if math.isfinite(item.start_s + item.end_s)]
        for tag in dict.fromkeys(label.tag for label in labels):
            intervals_s = [(label.start_s, label.end_s) for label in labels if label.tag == tag]
            if len(intervals_s) > 1:
                scopes[f"In all {len(intervals_s)} labels '{tag}'"] = intervals_s.copy
        for label in labels[:_MAX_LABEL_SCOPES]:
            start = format_clock_time(label.start_s - clock.span_s[0], 1)
            scopes[f"In the label '{label.tag}' at {start}"] = [(label.start_s, label.end_s)].copy
        self.view.changes.set_scopes(scopes)

    def _find_changes(self, intervals_s: Intervals) -> None:
        assert self.view
        work = partial(rank_changed_bits, self.view.explorer, intervals_s)
        run_job(self, "Comparing bits", work, self.view.changes.show_changes)

    def _apply_edits(self) -> None:
        assert self.view
        self.view.store_autosave()
        drive = self.session.drive
        job = self.session.update_drive(
            "Decoding with the edited signals",
            lambda progress: apply_dbc_edits(drive, explore_bus(drive, progress), progress),
        )
        self.view.setEnabled(False)
        job.finished.connect(self._on_apply_finished)

    def _on_apply_finished(self) -> None:
        assert self.view
        self.view.setEnabled(True)
