"""Decoding the OBD-II responses among a drive's frames, per ECU."""

from collections import defaultdict

from canfuse.arrays import Ints
from canfuse.bus.dbc import describe_signal
from canfuse.bus.obd import ObdReplyDecoder, load_obd_message
from canfuse.drive.decoding.store import SignalStoreWriter
from canfuse.logs.frames import Frames, MessageKey, format_id
from canfuse.signals.catalog import SignalInfo
from canfuse.vehicle.profile import load_obd_profile


class ObdDecoder:
    def __init__(self, store: SignalStoreWriter) -> None:
        self.profile, self._message = load_obd_profile(), load_obd_message()
        self._store = store
        self._reply_decoder = ObdReplyDecoder()
        self._names: dict[MessageKey, set[str]] = defaultdict(set)

    def add(self, stream: MessageKey, frames: Frames, rows: Ints) -> None:
        for group in self._reply_decoder.decode(stream, frames, rows):
            (name,) = group.values
            self._names[stream].add(name)
            self._store.append((stream, name), group.time_s, group.values)

    def group_by_ecu(self) -> dict[MessageKey, dict[str, SignalInfo]]:
        """Return each ECU's signals by profile name, ordered by descending signal count."""
        return {
            stream: {
                f"{self._message.name}.{name}": self._store.build_signal_info(
                    (stream, name), name, *describe_signal(self._message.get_signal_by_name(name))
                )
                for name in sorted(self._names[stream])
            }
            for stream in sorted(self._names, key=lambda ecu: (-len(self._names[ecu]), ecu))
        }

    def list_signals(self) -> dict[str, SignalInfo]:
        """Return the signals by catalog name, such as `OBD2_7E8.VEHICLE_SPEED`."""
        needs_bus_prefix = len({stream.can_id for stream in self._names}) < len(self._names)
        return {
            f"{bus}:" * needs_bus_prefix + name.replace(".", f"_{format_id(can_id)}."): info
            for (bus, can_id), signals in sorted(self.group_by_ecu().items())
            for name, info in signals.items()
        }
