"""The settings of a recording, and their validation."""

from itertools import count
from pathlib import Path

import msgspec

from canfuse.arguments import to_list
from canfuse.errors import InputError
from canfuse.hints import Command, Option

MAX_BITRATE = 1_000_000
MAX_DATA_BITRATE = 12_000_000
MAX_SOURCES = 16


class RecordSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The sources and options of a recording. A single value is accepted for a tuple.

    Args:
        can: The buses, each INTERFACE:CHANNEL, elm327:PORT, replay:FILE or sim[:SEED].
        drive: The new drive's name or directory. The default is the date and time.
        camera: A device, a stream URL, a video file, or "sim".
        camera_mode: WIDTHxHEIGHT[@FPS], for a camera device.
        vehicle: A vehicle profile's name or file. The default is identified from the frames.
        dbcs: DBC files, each FILE, or BUS=FILE with a name from `list_bus_names`.
        bitrates: In bit/s, one for all buses or one per bus. None selects the default.
        data_bitrates: The same for the CAN FD data phase. 0 selects classic CAN.
        obd: Send OBD-II read requests on the first bus. Nothing else is ever transmitted.
        seconds: The duration. The default is to record until stopped.
        wait: Start even if a source is missing, and keep retrying it.
    """

    can: tuple[str, ...]
    drive: str | None = None
    camera: str | None = None
    camera_mode: str | None = None
    vehicle: str | None = None
    dbcs: tuple[str, ...] = ()
    bitrates: tuple[int | None, ...] = ()
    data_bitrates: tuple[int, ...] = ()
    obd: bool = False
    seconds: float | None = None
    wait: bool = False

    def __post_init__(self) -> None:
        """Convert single values to tuples, and paths to absolute path strings."""

        def convert_path(value: object) -> object:
            return str(value.expanduser().absolute()) if isinstance(value, Path) else value

        for name in self.__struct_fields__:
            provided = getattr(self, name)
            is_tuple = name in ("can", "dbcs", "bitrates", "data_bitrates")
            value = (
                tuple(map(convert_path, to_list(provided))) if is_tuple else convert_path(provided)
            )
            msgspec.structs.force_setattr(self, name, value)

    def list_bus_names(self) -> list[str]:
        """Return each bus's name in the log: its SocketCAN name, or else can0, can1 and so on."""
        specs = (spec.partition(":") for spec in self.can)
        fixed_names = [
            channel if interface == "socketcan" else None for interface, _, channel in specs
        ]
        unused_names = (f"can{index}" for index in count() if f"can{index}" not in fixed_names)
        return [name or next(unused_names) for name in fixed_names]

    def validate(self, *, is_preview: bool = False) -> None:
        """Check the settings without opening a device.

        Args:
            is_preview: Accept a camera without a bus.

        Raises:
            InputError: A value is out of range, or contradicts another.
        """
        if len(self.can) > MAX_SOURCES or not (self.can or (is_preview and self.camera)):
            raise InputError(
                t"Specify 1 to {MAX_SOURCES} buses with {Option('can')}, not {len(self.can)}.",
                hint=t"{Command('devices')} lists them, and {Option('can', 'sim')} needs no "
                t"hardware.",
            )
        if len(set(self.can)) < len(self.can):
            raise InputError(
                t"The same {Option('can')} is given twice.", hint="Name each bus once."
            )
        if self.camera_mode and not self.camera:
            raise InputError(
                t"{Option('camera-mode', self.camera_mode)} needs a device given by "
                t"{Option('camera')}."
            )
        if self.seconds is not None and not self.seconds > 0:
            raise InputError(t"{Option('seconds')} must be above 0, not {self.seconds}.")
        for option, rates, min_rate, max_rate in (
            (Option("bitrate"), self.bitrates, 5000, MAX_BITRATE),
            (Option("data-bitrate"), self.data_bitrates, 0, MAX_DATA_BITRATE),
        ):
            if len(rates) not in (0, 1, len(self.can)):
                raise InputError(
                    t"Give {option} once for all buses, or once for each {Option('can')}."
                )
            if not all(min_rate <= rate <= max_rate for rate in rates if rate is not None):
                raise InputError(t"{option} is in bits a second, from {min_rate} to {max_rate}.")
