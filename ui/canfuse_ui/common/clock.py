"""The playback clock, driven by a Qt timer and reporting through Qt signals."""

import time
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from canfuse.playback.clock import PlaybackClock

if TYPE_CHECKING:
    from canfuse.playback.renderer import Playback

SPEEDS = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_TICK_MS = 6


class QtPlaybackClock(PlaybackClock, QObject):
    """Advances by the elapsed real time, so a slow frame never slows the playback."""

    position_changed = Signal(float)
    playing_changed = Signal(bool)
    range_changed = Signal()

    def __init__(self, parent: QObject, playback: Playback) -> None:
        QObject.__init__(self, parent)
        PlaybackClock.__init__(self, playback)
        self._last_tick_s = 0.0
        self._timer = QTimer(self, interval=_TICK_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._on_tick)

    def _on_tick(self) -> None:
        previous_s, self._last_tick_s = self._last_tick_s, time.monotonic()
        self.advance_time(self._last_tick_s - previous_s)

    def _on_position_changed(self) -> None:
        self.position_changed.emit(self.time_s)

    def _on_playing_changed(self) -> None:
        if self.is_playing:
            self._last_tick_s = time.monotonic()
            self._timer.start()
        else:
            self._timer.stop()
        self.playing_changed.emit(self.is_playing)

    def _on_range_changed(self) -> None:
        self.range_changed.emit()
