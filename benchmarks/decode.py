"""A million real frames to decoded signals, beside python-can with cantools, and asammdf."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import can

from benchmarks.harness import LowerBound, get_public_data_path, measure_best_time_s
from benchmarks.import_peers import decode_with_asammdf, decode_with_python_can
from canfuse.bus.dbc import Dbc, load_dbc
from canfuse.bus.decode import DecodedMessage, decode_message
from canfuse.logs.formats import FORMATS, detect_format
from canfuse.logs.frame_blocks import iter_coalesced_blocks
from canfuse.logs.frames import Frames
from canfuse.logs.source import LogSource

TARGETS = {
    "candump_speedup_over_python_can": LowerBound(15),
    "decode_speedup_over_asammdf": LowerBound(2),
}
_REPEATS = 11


def run_benchmark(seed: int) -> dict[str, float]:
    files = get_rav4_dbc_paths()
    dbcs = {bus: load_dbc(path) for bus, path in files.items()}
    with tempfile.TemporaryDirectory() as directory:
        log = write_repeated_rav4(Path(directory) / "can.log", _REPEATS)
        blocks = list(read_blocks(log))
        frame_count = sum(map(len, blocks))

        seconds = {
            "candump": measure_best_time_s(lambda: decode_blocks(read_blocks(log), dbcs)),
            "python_can": measure_best_time_s(
                lambda: decode_with_python_can(can.LogReader(log), files), 2
            ),
            "decode": measure_best_time_s(lambda: decode_blocks(blocks, dbcs)),
            "asammdf": _measure_asammdf_s(log, files),
        }
    return {
        **{
            f"{name}_million_frames_per_s": frame_count / 1e6 / time_s
            for name, time_s in seconds.items()
        },
        "candump_speedup_over_python_can": seconds["python_can"] / seconds["candump"],
        "decode_speedup_over_asammdf": seconds["asammdf"] / seconds["decode"],
    }


def get_rav4_dbc_paths() -> dict[str, Path]:
    directory = get_public_data_path("drives/rav4-highway")
    return {"can0": directory / "powertrain.dbc", "can1": directory / "radar.dbc"}


def write_repeated_rav4(path: Path, repeats: int) -> Path:
    """Write the one-minute RAV4 log `repeats` times, each copy 60 s later."""
    lines = (
        get_public_data_path("drives/rav4-highway/can.log").read_text().splitlines(keepends=True)
    )
    parts = [line[1:].split(".", 1) for line in lines]
    with path.open("w") as file:
        for minute in range(repeats):
            file.writelines(f"({int(second) + 60 * minute}.{rest}" for second, rest in parts)
    return path


def read_blocks(path: Path) -> Iterable[Frames]:
    source = LogSource(path)
    return iter_coalesced_blocks(source, FORMATS[detect_format(source)].read(source))


def decode_blocks(blocks: Iterable[Frames], dbcs: dict[str, Dbc]) -> list[DecodedMessage]:
    return [
        decode_message(message, frames, rows)
        for frames in blocks
        for key, rows in frames.group_by_message()
        if (message := dbcs[key.bus].find_message(key.can_id))
    ]


def write_mf4(log: Path) -> Path:
    """Write the frames of `log` beside it, as an MF4 bus log with channels counted from 1."""
    import asammdf
    import numpy as np
    from asammdf.blocks.source_utils import Source as MdfSource

    blocks = list(read_blocks(log))
    columns = {
        "BusChannel": [block.bus + 1 for block in blocks],
        "ID": [block.can_id for block in blocks],
        "IDE": [0 * block.bus for block in blocks],
        "DLC": [block.length for block in blocks],
        "DataLength": [block.length for block in blocks],
        "DataBytes": [block.data for block in blocks],
    }
    joined = {f"CAN_DataFrame.{name}": np.concatenate(parts) for name, parts in columns.items()}
    dtype = [(name, column.dtype, column.shape[1:]) for name, column in joined.items()]
    records = np.rec.fromarrays(list(joined.values()), dtype=dtype)
    time_s = np.concatenate([block.time_s for block in blocks])
    source = MdfSource("CAN", "CAN", "", MdfSource.SOURCE_BUS, MdfSource.BUS_TYPE_CAN)
    with asammdf.MDF(version="4.10") as output:
        output.append(
            asammdf.Signal(records, time_s - time_s[0], name="CAN_DataFrame", source=source)
        )
        return output.save(log.with_suffix(".mf4"), overwrite=True)


def _measure_asammdf_s(log: Path, files: dict[str, Path]) -> float:
    """Time `extract_bus_logging`, with the file and the DBCs loaded beforehand as for canfuse."""
    import asammdf
    from asammdf.blocks.utils import load_can_database

    databases = [load_can_database(path) for path in files.values()]
    with asammdf.MDF(write_mf4(log)) as mdf:

        def extract_signals() -> None:
            with decode_with_asammdf(mdf, databases) as decoded:
                assert len(decoded.get("STEER_FRACTION")) == 4974 * _REPEATS

        return measure_best_time_s(extract_signals)
