"""The scripts that a user would write in place of `canfuse import`. They import nothing of it.

python -m benchmarks.import_peers python-can|asammdf LOG BUS=DBC...
"""

import gc
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asammdf
    import can


def decode_with_python_can(frames: Iterable[can.Message], files: dict[str, Path]) -> dict:
    """Decode in the fastest loop that keeps every value, without choices or arrays."""
    import cantools

    messages = {
        (channel, message.frame_id): message
        for bus_index, (bus, path) in enumerate(files.items())
        for message in cantools.database.load_file(path, strict=False).messages
        for channel in (bus, bus_index)
    }
    decoded = defaultdict(list)
    for frame in frames:
        message = messages.get((frame.channel, frame.arbitration_id))
        if message and len(frame.data) == message.length:
            try:
                values = message.decode(frame.data, decode_choices=False)
            except cantools.database.DecodeError:
                continue
            decoded[message.name].append((frame.timestamp, values))
    return decoded


def decode_with_asammdf(mdf: asammdf.MDF, databases: Iterable[object]) -> asammdf.MDF:
    """Decode channels 1, 2, ... with `databases`, which are paths or loaded DBCs."""
    return mdf.extract_bus_logging(
        {"CAN": [(database, channel) for channel, database in enumerate(databases, 1)]}
    )


def main() -> None:
    gc.disable()  # Collections would slow the peer.
    peer, log, *bindings = sys.argv[1:]
    files = {bus: Path(path) for bus, path in (text.split("=", 1) for text in bindings)}
    if peer == "asammdf":
        import asammdf

        with asammdf.MDF(log) as mdf, decode_with_asammdf(mdf, files.values()) as decoded:
            decoded.save(Path(log).with_stem("decoded"), overwrite=True)
    else:
        import can

        assert decode_with_python_can(can.LogReader(log), files)


if __name__ == "__main__":
    main()
