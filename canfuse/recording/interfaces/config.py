"""The configuration, frame type and protocol that all CAN interfaces share."""

from dataclasses import dataclass
from typing import Protocol

from canfuse.hints import Message, Option
from canfuse.recording.source_monitor import SourceMonitor
from canfuse.recording.source_thread import READ_TIMEOUT_S, LiveSource
from canfuse.vehicle.profile import DEFAULT_BITRATE

# (log time, bus, id, flags, payload). A tuple, since thousands are created per second.
Frame = tuple[float, str, int, int, bytes]

BITRATE_MISMATCH_HINT = "The bit rate is probably wrong, or CAN-H and CAN-L are swapped."


@dataclass(frozen=True)
class InterfaceConfig:
    interface: str
    channel: str
    bus: str  # Its name in the log.
    monitor: SourceMonitor
    requested_bitrate: int | None = None
    default_bitrate: int = DEFAULT_BITRATE  # From the vehicle profile.
    data_bitrate: int | None = None
    polls_obd: bool = False
    required_ids: tuple[int, ...] = ()  # For adapters that are too slow for a whole bus.
    # For steering and for speed, each set of ids that yields the signal.
    priority_ids: tuple[list[frozenset[int]], ...] = ()

    @property
    def bitrate(self) -> int:
        return self.requested_bitrate or self.default_bitrate

    @property
    def read_timeout_s(self) -> float:
        """The read timeout, which is shorter with OBD-II polling so that requests stay on time."""
        return READ_TIMEOUT_S / 10 if self.polls_obd else READ_TIMEOUT_S

    def warn_of_unused_bitrates(self, cause: str) -> None:
        rates = {"bitrate": self.requested_bitrate, "data-bitrate": self.data_bitrate}
        for option, rate in rates.items():
            if rate:
                self.monitor.add_warning(
                    Message(
                        t"{Option(option, str(rate))} has no effect: {self.monitor.name} {cause}."
                    )
                )


class TransmittingInterface(LiveSource[list[Frame]], Protocol):
    is_ready: bool  # False while an ELM327 is still collecting the last request's replies.

    def send(self, can_id: int, data: bytes) -> None:
        """Transmit a frame. Only OBD-II polling calls it."""
