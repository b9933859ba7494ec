"""A combo box of a drive's signals that can be searched by typing."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QComboBox, QCompleter

from canfuse.drive.drive import Drive
from canfuse.signals.display import get_display_name
from canfuse_ui.plots.series import get_qualifier


class SignalPicker(QComboBox):
    def __init__(self) -> None:
        super().__init__(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(6)
        self.setMaxVisibleItems(20)
        if completer := self.completer():
            completer.setFilterMode(Qt.MatchFlag.MatchContains)
            completer.setCompletionMode(QCompleter.CompletionMode.PopupCompletion)
        self.activated.connect(self.clearFocus)  # Space must toggle playback again.

    def get_name(self) -> str:
        """Return the selected signal's name, or "" without one."""
        return str(self.currentData() or "")

    def set_signals(self, drive: Drive, selected_name: str) -> None:
        """List the signals of `drive`, and select `selected_name` or else the first."""
        with QSignalBlocker(self):
            self.clear()
            for name in drive.signal_names:
                title, qualifier = get_display_name(name), get_qualifier(drive, name)
                self.addItem(f"{title} ({qualifier})" if qualifier else title, name)
            self.setCurrentIndex(max(self.findData(selected_name), 0))
        if field := self.lineEdit():
            field.setCursorPosition(0)
