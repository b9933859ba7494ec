"""The status that a running recorder publishes."""

from msgspec import Struct

HISTORY_S = 30.0


class SourceStatus(Struct, frozen=True):
    name: str
    frames: int
    rate_hz: float
    dropped: int
    is_live: bool  # False during a disconnect or timeout, and after the source's end.
    warnings: list[str]
    overflows: int = 0  # Of the device's buffer. The frames lost in them are not in `dropped`.


class LatestFrame(Struct, frozen=True):
    bus: str
    can_id: str  # In hex, as candump writes it.
    time_s: float
    rate_hz: float
    data: bytes
    message: str  # Empty where no DBC describes the id.
    values: dict[str, str]  # By signal, with the unit or the name of the state.


class RecorderStatus(Struct, frozen=True):
    time_s: float  # Log time, as are all times here.
    elapsed_s: float
    buses: list[SourceStatus]
    camera: SourceStatus | None
    disk_left_s: float | None  # Until video stops, or else the recording. None if unknown.
    signals: dict[str, float]  # The current value of each standard signal.
    markers: int
    warnings: list[str]  # Including those of the sources.
    # These two fields are filled only while a client is subscribed.
    history: dict[str, list[tuple[float, float]]] = {}  # Time and value of standard signals.
    frames: list[LatestFrame] = []

    @property
    def dropped(self) -> int:
        return sum(source.dropped for source in (*self.buses, self.camera) if source)

    @property
    def overflows(self) -> int:
        return sum(bus.overflows for bus in self.buses)
