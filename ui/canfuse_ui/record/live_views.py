"""The status tiles of a preview or a recording."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from canfuse.recording.status import RecorderStatus, SourceStatus
from canfuse.signals.display import format_clock_time
from canfuse_ui.common.widgets import create_heading, create_row

_OK_COLOUR, _ERROR_COLOUR = "#1e7d42", "#c62828"
_LOW_DISK_S = 600


class StatusTiles(QWidget):
    """Large green or red status tiles, readable at a glance."""

    def __init__(self) -> None:
        super().__init__()
        self.tiles = {
            name: create_heading(scale=1.3)
            for name in ("Time", "CAN", "Camera", "Dropped", "Disk left")
        }
        layout = create_row(*self.tiles.values())
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)
        for tile in self.tiles.values():
            tile.setAlignment(Qt.AlignmentFlag.AlignCenter)
            tile.setMinimumWidth(110)
        self.show_status(None)

    def show_status(self, status: RecorderStatus | None, *, is_preview: bool = False) -> None:
        def format_rate(sources: list[SourceStatus], unit: str) -> tuple[str, bool | None]:
            if not sources:
                return "none", None
            is_live = all(source.is_live for source in sources)
            return f"{sum(source.rate_hz for source in sources):,.0f} {unit}", is_live

        tile_states: list[tuple[str, bool | None]] = [("-", None)] * len(self.tiles)
        if status:
            remaining_s = status.disk_left_s
            overflows = f" + {status.overflows:,} overflows" if status.overflows else ""
            tile_states = [
                ("not recording", None)
                if is_preview
                else (format_clock_time(status.elapsed_s), True),
                format_rate(status.buses, "frames/s"),
                format_rate([status.camera] if status.camera else [], "fps"),
                (f"{status.dropped:,}{overflows}", not (status.dropped or status.overflows)),
                ("-", None)
                if remaining_s is None
                else (_format_remaining_time(remaining_s), remaining_s > _LOW_DISK_S),
            ]
        for (name, tile), (text, is_ok) in zip(self.tiles.items(), tile_states, strict=True):
            tile.setText(f"{name}\n{text}")
            colour = "#777" if is_ok is None else _OK_COLOUR if is_ok else _ERROR_COLOUR
            style = f"background: {colour}; color: white; border-radius: 6px; padding: 6px"
            if style != tile.styleSheet():
                tile.setStyleSheet(style)


def _format_remaining_time(seconds: float) -> str:
    return f"{seconds / 3600:,.0f} h" if seconds > 7200 else f"{seconds / 60:.0f} min"
