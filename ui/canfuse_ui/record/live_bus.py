"""The bus view of a preview or a recording."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QUndoStack
from PySide6.QtWidgets import QToolButton

from canfuse.drive.decoding.buses import BusBinding
from canfuse.exploration.changes import rank_changed_bits
from canfuse.exploration.editor import DbcEditor
from canfuse.exploration.explorer import BusExplorer
from canfuse.exploration.live import WINDOW_S, LiveFrames
from canfuse.logs.frames import Frames
from canfuse.progress import Progress
from canfuse.recording.status import HISTORY_S, RecorderStatus
from canfuse.storage.home import get_home_directory
from canfuse_ui.bus.changes_view import Intervals
from canfuse_ui.bus.view import BusView
from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.widgets import call_with_error_dialog

_CHANGE_DURATIONS_S = (3, 10)
_CHANGES_HINT = (
    "Leave the controls alone for a while, operate one, such as a blinker, and then look for "
    f"changed bits. They are compared with the last {WINDOW_S / 60:.0f} minutes."
)


class LiveBusView(BusView):
    """Edits are stored in the home directory until a recording ends, and then in its drive."""

    def __init__(self) -> None:
        self._frames, self._undo_stack = LiveFrames(), QUndoStack()
        self._bindings: Sequence[BusBinding] = ()
        explorer = BusExplorer(self._frames, self._frames.histograms, DbcEditor())
        super().__init__(explorer, self._undo_stack, get_home_directory(), _CHANGES_HINT)
        call_with_error_dialog(self, lambda: explorer.editor.load_autosave(get_home_directory()))
        # The plot follows the latest frames, so it cannot be panned or zoomed.
        self.message.plot.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.undo_button, self.redo_button = QToolButton(), QToolButton()
        for button, action, icon_name in (
            (self.undo_button, self._undo_stack.createUndoAction(self), "undo"),
            (self.redo_button, self._undo_stack.createRedoAction(self), "redo"),
        ):
            action.setIcon(get_icon(icon_name))
            button.setDefaultAction(action)
            self.toolbar.insertWidget(self.toolbar.count() - 1, button)
        self.changes.set_scopes(
            {
                f"In the last {duration_s} seconds": partial(self._get_last_interval, duration_s)
                for duration_s in _CHANGE_DURATIONS_S
            }
        )
        self.changes.search_requested.connect(self._find_changes)

    def clear_frames(self) -> None:
        """Forget the frames of the previous sources. The edits are kept."""
        self._frames = LiveFrames()
        self.changes.show_changes(None)
        self.set_explorer(BusExplorer(self._frames, self._frames.histograms, self.explorer.editor))

    def add_frames(self, batches: Sequence[Frames], bindings: Sequence[BusBinding]) -> None:
        for frames in batches:
            self._frames.add_frames(frames)
        if has_new_bindings := bindings is not self._bindings:
            self._bindings = bindings
            self.explorer.editor.set_bindings(bindings)
        has_new_keys = len(self._frames) != len(self.table.keys)
        if has_new_bindings or (has_new_keys and not self.message.key):
            self.set_explorer(self.explorer)
        elif has_new_keys and self.message.key:  # The form may hold text that is being typed.
            self.table.set_explorer(self.explorer)
            self.table.setCurrentIndex(self.table.find_index(self.message.key))

    def show_status(self, status: RecorderStatus) -> None:
        origin_s = status.time_s - status.elapsed_s
        start_s = max(status.time_s - HISTORY_S, origin_s)
        self.message.update_plot()
        self.message.plot.set_span(origin_s, start_s, start_s + HISTORY_S)
        self.show_time(status.time_s)

    def move_autosave(self, drive_directory: Path) -> None:
        self.explorer.editor.move_autosave(get_home_directory(), drive_directory)
        self._undo_stack.clear()

    def _get_last_interval(self, duration_s: float) -> Intervals:
        return [(self._time_s - duration_s, self._time_s)]

    def _find_changes(self, intervals_s: Intervals) -> None:
        self.changes.show_changes(rank_changed_bits(self.explorer, intervals_s, Progress()))
