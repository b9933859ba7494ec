"""Each frame format to decoded signals beside python-can with cantools."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import can

from benchmarks.decode import (
    decode_blocks,
    get_rav4_dbc_paths,
    read_blocks,
    write_repeated_rav4,
)
from benchmarks.harness import (
    LowerBound,
    get_public_data_path,
    measure_best_time_s,
)
from benchmarks.import_peers import decode_with_python_can
from canfuse.bus.dbc import load_dbc

_VECTORIZED_TEXT_FORMATS = ("candump_screen", "savvycan", "cabana", "python_can_csv")
_INFERRED_TEXT_FORMATS = ("inferred_sketch", "inferred_decimal_csv")
TARGETS = {
    **{f"{name}_speedup_over_python_can": LowerBound(15) for name in _VECTORIZED_TEXT_FORMATS},
    **{f"{name}_speedup_over_python_can": LowerBound(2) for name in ("asc", "blf", "trc", "mf4")},
    **{f"{name}_speedup_over_python_can": LowerBound(5) for name in _INFERRED_TEXT_FORMATS},
}
_MINUTES = 8  # 790,000 frames.
_LINES: dict[str, tuple[str, Callable[[can.Message], str]]] = {
    "savvycan": (
        "Time Stamp,ID,Extended,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8\n",
        lambda frame: (
            f"{frame.timestamp * 1e6:.0f},{frame.arbitration_id:08X},false,{frame.channel},"
            f"{frame.dlc},{bytes(frame.data).ljust(8, bytes(1)).hex(',').upper()},\n"
        ),
    ),
    "cabana": (
        "time,addr,bus,data\n",
        lambda frame: (
            f"{frame.timestamp:.3f},{frame.arbitration_id:#x},{frame.channel},"
            f"0x{frame.data.hex().upper()}\n"
        ),
    ),
    "inferred_sketch": (
        "",
        lambda frame: (
            f"{frame.timestamp * 1e3:.0f} {frame.channel} 0x{frame.arbitration_id:03X}: "
            f"{frame.data.hex(' ').upper()}\n"
        ),
    ),
    "inferred_decimal_csv": (
        "time,bus,id,dlc,d0,d1,d2,d3,d4,d5,d6,d7\n",
        lambda frame: (
            f"{frame.timestamp:.6f},{frame.channel},{frame.arbitration_id},{frame.dlc},"
            f"{','.join(map(str, frame.data))}\n"
        ),
    ),
    "candump_screen": (
        "",
        lambda frame: (
            f" ({frame.timestamp:.6f})  can{frame.channel}  {frame.arbitration_id:03X}   "
            f"[{frame.dlc}]  {frame.data.hex(' ').upper()}\n"
        ),
    ),
}


def run_benchmark(seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        return measure_speedups(Path(name), _MINUTES)


def measure_speedups(directory: Path, minutes: int) -> dict[str, float]:
    """Time each format. For one that python-can lacks, it reads the most similar format."""
    files = get_rav4_dbc_paths()
    dbcs = [load_dbc(path) for path in files.values()]
    log = write_repeated_rav4(directory / "can.log", minutes)
    messages = list(can.LogReader(log))
    for message in messages:
        message.channel = int(message.channel[-1])
    expected = sum(map(len, decode_with_python_can(messages, files).values()))

    def measure_canfuse_s(path: Path, buses: dict) -> float:
        def decode_file() -> None:
            decoded = decode_blocks(read_blocks(path), buses)
            assert (
                sum(len(group.time_s) for result in decoded for group in result.groups) >= expected
            )

        return measure_best_time_s(decode_file)

    def measure_peer_s(frames: Callable[[], Iterable[can.Message]]) -> float:
        return measure_best_time_s(lambda: decode_with_python_can(frames(), files), 1)

    def iter_csv_frames(path: Path) -> Iterable[can.Message]:
        """Restore each frame's channel, which python-can's CSV lacks."""
        for frame, original in zip(can.LogReader(path), messages, strict=True):
            frame.channel = original.channel
            yield frame

    def iter_renumbered_frames(path: Path, first: int) -> Iterable[can.Message]:
        for frame in can.LogReader(path):
            frame.channel -= first
            yield frame

    zero_based_dbcs, one_based_dbcs = (
        {f"can{first + index}": dbc for index, dbc in enumerate(dbcs)} for first in (0, 1)
    )
    seconds = {}
    for suffix in ("asc", "blf", "trc"):
        path = _write_log(directory / f"can.{suffix}", messages)
        first = int(suffix == "trc")
        seconds[suffix] = (
            measure_canfuse_s(path, one_based_dbcs),
            measure_peer_s(lambda p=path, f=first: iter_renumbered_frames(p, f)),
        )
    csv = _write_log(directory / "can.csv", messages)
    peers_s = {
        "csv": measure_peer_s(lambda: iter_csv_frames(csv)),
        "log": measure_peer_s(lambda: can.LogReader(log)),
    }
    merged = type(dbcs[0])("both", dbcs[1].messages | dbcs[0].messages)
    seconds["python_can_csv"] = measure_canfuse_s(csv, {"can0": merged}), peers_s["csv"]
    for name, (header, line) in _LINES.items():
        (directory / name).write_text(header + "".join(map(line, messages)))
        seconds[name] = (
            measure_canfuse_s(directory / name, zero_based_dbcs),
            peers_s["csv" if header else "log"],
        )
    return {
        f"{name}_speedup_over_python_can": peer_s / canfuse_s
        for name, (canfuse_s, peer_s) in (seconds | {"mf4": _measure_mf4_s()}).items()
    }


def _write_log(path: Path, messages: list[can.Message]) -> Path:
    with can.Logger(path) as writer:
        for message in messages:
            writer(message)
    return path


def _measure_mf4_s() -> tuple[float, float]:
    """Time both on a real CANedge file, since python-can takes minutes to write a large one."""
    log = get_public_data_path("logs/canedge/j1939_truck.MF4")
    dbc = load_dbc(get_public_data_path("logs/canedge/CSS-Electronics-SAE-J1939-DEMO.dbc"))

    def decode_with_peer() -> list:
        return [
            message.decode(frame.data, decode_choices=False)
            for frame in can.LogReader(log)
            if (message := dbc.find_message(frame.arbitration_id | frame.is_extended_id << 31))
        ]

    canfuse_s = measure_best_time_s(
        lambda: decode_blocks(read_blocks(log), {"can1": dbc, "can9": dbc})
    )
    return canfuse_s, measure_best_time_s(decode_with_peer, 1)
