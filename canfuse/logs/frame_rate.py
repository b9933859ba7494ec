"""Validation of a frame log's time unit against the frame rates of CAN buses."""

from collections import Counter
from collections.abc import Mapping

from canfuse.logs.clock_options import ClockOptions
from canfuse.logs.frames import MessageKey
from canfuse.logs.source import LogSource

# A frame has at least 47 bits: 21,300 frames/s at 1 Mbit/s. CAN FD is up to 50% faster.
_MAX_BUS_RATE_HZ = 35_000
_MAX_ID_RATE_HZ = 1100  # The fastest cyclic messages have a period of 1 ms.
# For logs under 1 s. Milliseconds read as microseconds turn a 0.5 Hz poll into 500 Hz.
_MAX_SHORT_LOG_ID_RATE_HZ = 450
_MIN_ID_RATE_HZ = 0.15  # For the fastest id. Milliseconds read as seconds turn 100 Hz into 0.1.
_MIN_FRAME_COUNT = 10


def validate_frame_rate(
    source: LogSource,
    options: ClockOptions,
    frame_counts: Mapping[MessageKey, int],
    duration_s: float,
) -> None:
    """Raise InputError if the rate is implausible and the unit is only a convention; else warn."""
    id_frame_count = max(frame_counts.values(), default=0)
    if source.is_legacy or id_frame_count < _MIN_FRAME_COUNT or duration_s <= 0:
        return
    bus_counts: Counter[str] = Counter()
    for message_key, frame_count in frame_counts.items():
        bus_counts[message_key.bus] += frame_count
    bus_rate_hz, id_rate_hz = max(bus_counts.values()) / duration_s, id_frame_count / duration_s
    is_assumed = source.is_time_unit_assumed and not (options.unit_s or options.rate_hz)
    if bus_rate_hz > _MAX_BUS_RATE_HZ:
        cause = f"a bus carries {bus_rate_hz:,.0f} frames/s, which CAN cannot"
    elif is_assumed and id_rate_hz > (
        _MAX_ID_RATE_HZ if duration_s > 1 else _MAX_SHORT_LOG_ID_RATE_HZ
    ):
        cause = f"one id repeats {id_rate_hz:,.0f} times a second for {duration_s:.3g} s"
    elif (
        is_assumed
        and source.has_integer_timestamps
        and source.time_unit_s == 1
        and id_rate_hz < _MIN_ID_RATE_HZ
    ):
        cause = f"its most frequent id repeats only every {1 / id_rate_hz:,.0f} s"
    else:
        return
    if not is_assumed:
        source.add_warning(
            f"by its timestamps, {cause}. They are incorrect, or the bus is virtual."
        )
        return
    raise source.make_error(
        f"if its '{source.time_column}' column (line {source.first_frame_line} on) counts in "
        f"units of {source.time_unit_s:g} s, {cause}.",
        hint=t"State the unit with {options.make_option('ms')}, or with s or us instead of ms.",
    )
