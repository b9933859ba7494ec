"""The transport: play, step, event and speed controls under the timeline, with their keys."""

import time
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QWidget

from canfuse.signals.display import format_clock_time
from canfuse_ui.common.clock import SPEEDS
from canfuse_ui.common.plots import create_tool_button
from canfuse_ui.common.theme import get_icon
from canfuse_ui.common.view_options import OptionButton
from canfuse_ui.common.widgets import add_shortcuts, create_column, create_label, create_row
from canfuse_ui.review.session import ReviewSession
from canfuse_ui.review.timeline import TimelineBar, TimelineLegend

_JUMP_S = 5.0
_LABEL_INTERVAL_S = 0.1


class Transport(QWidget):
    def __init__(self, session: ReviewSession, toggle_full_screen: Callable[[], None]) -> None:
        super().__init__()
        self._session, clock = session, session.clock
        self._label_updated_s = 0.0
        self.timeline = TimelineBar(session)
        self.legend = TimelineLegend(session, self.timeline)
        self.previous_event_button = create_tool_button(
            "skip-previous", "Previous event (Page Up)", partial(self._seek_event, is_forward=False)
        )
        self.previous_frame_button = create_tool_button(
            "chevron-left", "Previous frame (Left)", partial(clock.step, -1)
        )
        self.play_button = create_tool_button(
            "play", "Play or pause (Space)", lambda: clock.set_playing(not clock.is_playing)
        )
        self.next_frame_button = create_tool_button(
            "chevron-right", "Next frame (Right)", partial(clock.step, 1)
        )
        self.next_event_button = create_tool_button(
            "skip-next",
            "Next event: a label, suggestion, marker or stop (Page Down)",
            partial(self._seek_event, is_forward=True),
        )
        self.loop = create_tool_button("repeat", "Loop", lambda: None)
        self.loop.setCheckable(True)
        self.full_screen_button = create_tool_button(
            "fullscreen", "Full screen (F)", toggle_full_screen
        )
        self.gauges_button = OptionButton("speedometer", "Gauges")
        self.gauges_button.options.add_gauges()
        self.cameras_button = OptionButton("picture-in-picture-top-right-outline", "Cameras")
        self.previous_frame_button.setAutoRepeat(True)
        self.next_frame_button.setAutoRepeat(True)
        self.position = create_label()
        self.speed = speed = QComboBox()
        speed.setToolTip("Speed ([ and ])")
        speed.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        speed.addItems([f"{factor:g}x" for factor in SPEEDS])
        speed.setCurrentIndex(SPEEDS.index(1))
        controls = create_row(
            *(self.previous_event_button, self.previous_frame_button, self.play_button),
            *(self.next_frame_button, self.next_event_button, self.position, self.legend),
            *(speed, self.loop, self.gauges_button, self.cameras_button, self.full_screen_button),
        )
        controls.setSpacing(2)
        layout = create_column(self.timeline, controls)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        self.setLayout(layout)
        clock.position_changed.connect(self._update_position)
        clock.playing_changed.connect(self._on_playing_changed)
        session.reloaded.connect(self._on_reloaded)
        speed.currentIndexChanged.connect(lambda index: setattr(clock, "speed", SPEEDS[index]))
        self.loop.toggled.connect(lambda is_checked: setattr(clock, "is_looping", is_checked))
        add_shortcuts(
            self,
            {
                "Space": self.play_button.click,
                "Left": self.previous_frame_button.click,
                "Right": self.next_frame_button.click,
                "Shift+Left": lambda: clock.seek(clock.time_s - _JUMP_S),
                "Shift+Right": lambda: clock.seek(clock.time_s + _JUMP_S),
                "PgUp": self.previous_event_button.click,
                "PgDown": self.next_event_button.click,
                "Home": lambda: clock.seek(clock.range_s[0]),
                "F": self.full_screen_button.click,
                "[": lambda: speed.setCurrentIndex(max(speed.currentIndex() - 1, 0)),
                "]": lambda: speed.setCurrentIndex(min(speed.currentIndex() + 1, len(SPEEDS) - 1)),
            },
        )
        self._on_reloaded()

    def _seek_event(self, *, is_forward: bool) -> None:
        session = self._session
        event_times_s = [
            *(label.start_s for label in (*session.labels, *session.suggestions)),
            *(start_s for start_s, _ in session.playback.stops),
            *session.playback.markers_s,
        ]
        session.clock.seek_event(event_times_s, is_forward=is_forward)

    def _format_position(self, time_s: float) -> str:
        start_s, end_s = self._session.clock.span_s
        return f" {format_clock_time(time_s - start_s, 1)} / {format_clock_time(end_s - start_s)}"

    def _on_reloaded(self) -> None:
        """Fix the label's width, so that a change of its text does not lay out the window."""
        widest_text = self._format_position(self._session.clock.span_s[1])
        self.position.setFixedWidth(self.fontMetrics().horizontalAdvance(widest_text) + 6)
        playback = self._session.playback
        self.full_screen_button.setEnabled(bool(len(playback.frames) or playback.scene))
        self.gauges_button.setVisible(playback.is_aligned)
        self.cameras_button.setVisible(bool(playback.cameras.others))
        self.cameras_button.options.set_cameras(playback.cameras.others)
        self._update_position()

    def _update_position(self) -> None:
        clock = self._session.clock
        if not clock.is_playing or time.monotonic() - self._label_updated_s > _LABEL_INTERVAL_S:
            self._label_updated_s = time.monotonic()
            self.position.setText(self._format_position(clock.time_s))

    def _on_playing_changed(self, is_playing: bool) -> None:
        self.play_button.setIcon(get_icon("pause" if is_playing else "play"))
        self._update_position()
