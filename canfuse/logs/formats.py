"""The registry of log formats, which are detected by content and never by suffix."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from canfuse.errors import InputError
from canfuse.hints import Message, Option
from canfuse.logs import udacity
from canfuse.logs.containers import mcap
from canfuse.logs.frames import Frames
from canfuse.logs.gps import gpx, nmea, vbo
from canfuse.logs.readers import asc, blf, candump, frame_csv, mdf, pcap, scan_my_tesla, trc
from canfuse.logs.source import LogSource
from canfuse.logs.tables import reader as tables
from canfuse.logs.tables.table import SignalTable
from canfuse.logs.text_frames import reader as text_frames

# Returns the wall-clock time of timestamp 0, for formats whose timestamps restart in each file.
OriginReader = Callable[[LogSource], float | None]


@dataclass(frozen=True)
class FrameFormat:
    title: str
    detect: Callable[[LogSource], bool]
    read: Callable[[LogSource], Iterator[Frames]]
    read_origin_s: OriginReader | None = None


@dataclass(frozen=True)
class TableFormat:
    title: str
    detect: Callable[[LogSource], bool]
    read: Callable[[LogSource, Mapping[str, str]], SignalTable]
    read_origin_s: OriginReader | None = None
    has_images: Callable[[LogSource], bool] = lambda _: False  # Its rows name video frames.


# The keys are stored in drive manifests. Detection uses the first format that matches.
FORMATS: dict[str, FrameFormat | TableFormat] = {
    "blf": FrameFormat("BLF", blf.is_blf, blf.read_blf),
    "mf4": FrameFormat("MF4", mdf.has_frames, mdf.read_mdf_frames),
    "mf4-signals": TableFormat("MF4", mdf.is_mdf, mdf.read_mdf_signals),
    "pcap": FrameFormat("SocketCAN pcap and pcapng", pcap.is_pcap, pcap.read_pcap),
    "mcap": TableFormat("MCAP", mcap.is_mcap, mcap.read_mcap),
    "gpx": TableFormat("GPX", gpx.is_gpx, gpx.read_gpx),
    "nmea": TableFormat("NMEA", nmea.is_nmea, nmea.read_nmea),
    "vbo": TableFormat("VBO", vbo.is_vbo, vbo.read_vbo),
    "candump": FrameFormat("candump", candump.is_candump_log, candump.read_candump_log),
    "candump-screen": FrameFormat(
        "candump", candump.is_candump_screen, candump.read_candump_screen
    ),
    "asc": FrameFormat("ASC", asc.is_asc, asc.read_asc, asc.read_origin_s),
    "trc": FrameFormat("PEAK TRC", trc.is_trc, trc.read_trc),
    "frame-csv": FrameFormat(
        "SavvyCAN and cabana CSV", frame_csv.is_frame_csv, frame_csv.read_frame_csv
    ),
    "scan-my-tesla": FrameFormat(
        "Scan My Tesla raw logs",
        scan_my_tesla.is_raw_log,
        scan_my_tesla.read_raw_log,
        lambda source: source.filename_time_s,
    ),
    "udacity-simulator": TableFormat(
        "Udacity simulator logs",
        udacity.is_driving_log,
        udacity.read_driving_log,
        has_images=lambda _: True,
    ),
    "text-frames": FrameFormat(
        "other text logs of CAN frames",
        text_frames.is_text_frame_log,
        text_frames.read_text_frame_log,
    ),
    "table": TableFormat(
        "tables with a time column (CSV, Parquet, .xlsx)",
        tables.is_table,
        tables.read_table,
        tables.read_origin_s,
        tables.has_image_column,
    ),
}
# Unsupported formats by file signature, with a description and a hint.
_UNSUPPORTED_FORMATS = {
    b"PK\3\4": "is a ZIP archive. Name it in the import, or unpack it",
    b"\xd0\xcf\x11\xe0": "is an .xls or encrypted workbook. Save it as .xlsx or CSV",
}


def get_format(name: str) -> FrameFormat | TableFormat:
    if name not in FORMATS:
        raise InputError(
            f"The drive has a log in the format '{name}'.", hint="Upgrade canfuse to read it."
        )
    return FORMATS[name]


def detect_format(source: LogSource) -> str | None:
    return next((name for name, log_format in FORMATS.items() if log_format.detect(source)), None)


def describe_unknown_format(source: LogSource) -> str:
    """Return the predicate of a sentence whose subject is the file name."""
    if not source.head.strip():
        return "is empty"
    causes = (
        cause
        for signature, cause in _UNSUPPORTED_FORMATS.items()
        if source.head.startswith(signature)
    )
    is_undecoded = "\ufffd" in source.head_text and b"\0" not in source.head
    hint = t" (it is not UTF-8; {Option('encoding')} states its codec)" if is_undecoded else ""
    return next(causes, Message(t"is in none of the known formats{hint}"))
