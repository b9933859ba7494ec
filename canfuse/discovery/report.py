"""The result types of discovery."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from canfuse.arrays import Floats
from canfuse.bus.specs import ByteOrder, SignalSpec
from canfuse.logs.frames import EXTENDED, MessageKey, format_id
from canfuse.vehicle.profile import describe_scale_source


@dataclass(frozen=True)
class Multiplexer:
    """The little-endian field that selects a page of a message, and its value for that page."""

    start_bit: int
    length: int
    value: int


@dataclass(frozen=True)
class DiscoveredSignal:
    """The field that carries a standard signal. Its value is `raw * scale + offset`, in `unit`.

    Attributes:
        bus, frame_id, is_extended, frame_length: The message.
        start_bit, length, byte_order, is_signed: The field, in DBC notation.
        scale, offset, unit: The conversion to the standard signal, with left and forward positive.
        scale_source: What the scale was fitted to: `obd`, `gps`, `table`, `video`,
            `video_typical_speed`, `steering_ratio`, `track_width`, `wheel_angle` or
            `dbc_library`; `none` for a state.
        scale_uncertainty: The relative standard deviation of the fitted scale.
        is_scale_snapped: Whether the fitted scale was rounded to a resolution that makers use.
        correlation: Pearson's correlation with the reference, over one-second means.
        evidence: The approximate log-likelihood ratio of the match, or a state's number of events.
        sign_bit: A bit that negates the value while it is set.
        multiplexer: The page of a multiplexed message that carries the field.
        invalid_value: The raw value that means "not available".
    """

    bus: str
    frame_id: int
    is_extended: bool
    frame_length: int
    start_bit: int
    length: int
    byte_order: ByteOrder
    is_signed: bool
    scale: float
    offset: float
    unit: str
    scale_source: str
    scale_uncertainty: float
    is_scale_snapped: bool
    correlation: float
    evidence: float
    sign_bit: int | None = None
    multiplexer: Multiplexer | None = None
    invalid_value: int | None = None

    @property
    def key(self) -> MessageKey:
        return MessageKey(self.bus, self.frame_id | EXTENDED * self.is_extended)

    def to_spec(self, name: str) -> SignalSpec:
        """Return the field as the DBC signal `name`, without its sign bit and multiplexer."""
        return SignalSpec(
            name,
            self.start_bit,
            self.length,
            self.byte_order,
            self.is_signed,
            self.scale,
            self.offset,
            self.unit,
            {} if self.invalid_value is None else {self.invalid_value: "not available"},
            f"Found by canfuse discover; {self.format_scale_source()}." if self.unit else "",
        )

    def format_field(self) -> str:
        """Return the message and bits in DBC notation, such as `can0 0B4 47|16@0+`."""
        number_format = f"{int(self.byte_order == 'little_endian')}{'-' if self.is_signed else '+'}"
        text = f"{self.bus} {format_id(self.key.can_id)} {self.start_bit}|{self.length}"
        page = f" page {self.multiplexer.value}" if self.multiplexer else ""
        sign = "" if self.sign_bit is None else f" sign bit {self.sign_bit}"
        return f"{text}@{number_format}{page}{sign}"

    def format_scale_source(self) -> str:
        if not self.unit:
            return ""
        text = describe_scale_source(self.scale_source)
        text += f" (+/-{self.scale_uncertainty:.0%})" if self.scale_uncertainty else ""
        return f"{text}, rounded to a common resolution" if self.is_scale_snapped else text


@dataclass(frozen=True)
class DbcRanking:
    """How well one DBC of a library describes the log.

    Attributes:
        file: The DBC.
        bus: The bus that it fits best.
        coverage: The fraction of that bus's messages that it has, with the same length.
        signals: By standard signal that was found, the DBC's `MESSAGE.SIGNAL` with the same values.
    """

    file: Path
    bus: str
    coverage: float
    signals: dict[str, str]


@dataclass(frozen=True)
class MatchCurves:
    """A discovered signal and its reference, in the standard unit, for plotting."""

    time_s: Floats
    values: Floats
    reference: Floats


@dataclass(frozen=True)
class DiscoveryReport:
    """The result of `discover_signals`.

    Attributes:
        status: "found" if at least one signal was identified, and otherwise "undecided".
        signals: The field of each identified signal, by standard name.
        advice: For speed or steering that is missing or only estimated, what would settle it.
        library: The best fitting DBCs of the library, best first.
        applied: The standard signals that were added to the drive.
        files: The DBC and the vehicle profile that were written to the output directory.
        sync_status: The result of the sync that followed `apply`, or None if none ran.
        warnings: Messages about work that was skipped.
        curves: Each signal beside its reference. `--json` omits them.
    """

    status: Literal["found", "undecided"]
    signals: dict[str, DiscoveredSignal]
    advice: list[str]
    library: list[DbcRanking] = field(default_factory=list)
    applied: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    sync_status: str | None = None
    warnings: list[str] = field(default_factory=list)
    curves: dict[str, MatchCurves] = field(default_factory=dict, repr=False)
