"""A small valid file of each format that canfuse parses itself."""

import json
import shutil
import zipfile

import asammdf
import can
import numpy as np

import canfuse
from tests.logs import gps_files
from tests.logs.capture_files import pack_can_frame, pack_pcap, pack_pcapng
from tests.logs.container_files import write_workbook, write_zip
from tests.support import write_clip

TIMES_S = [1714817730 + index / 10 for index in range(24)]
WHEELS = [f"{6767 + 40 * index:04X}" * 4 for index in range(24)]
SPEEDS = "time_s,speed_mps,yaw_rate_dps\n" + "".join(f"{n / 10},{n},0.5\n" for n in range(24))
POINTS = [gps_files.make_point(time_s) for time_s in range(8)]
DBC = """VERSION ""
BO_ 170 WHEELS: 8 X
 SG_ PAGE M : 0|1@1+ (1,0) [0|1] "" X
 SG_ SPEED m0 : 23|16@0+ (0.01,-67.67) [0|250] "km/h" X
 SG_ INNER m0M : 1|1@1+ (1,0) [0|1] "" X
 SG_ RAW m1 : 32|32@1- (1,0) [0|0] "" X
BO_ 2024 REPLY: 8 X
 SG_ VALUE : 0|64@1- (2,1) [0|0] "deg" X
CM_ SG_ 170 SPEED "Of two
lines";
BA_ "ProtocolType" "J1939";
BA_ "SystemSignalLongSymbol" SG_ 170 RAW "A_LONGER_NAME";
VAL_ 170 SPEED 65535 "SNA" 0 "none" ;
SIG_VALTYPE_ 170 RAW : 1;
SG_MUL_VAL_ 170 SPEED PAGE 0-0;
SG_MUL_VAL_ 170 RAW INNER 0-1, 3-4;
"""
PROFILE = """name = "Car"
wheelbase_m = 2.7
bitrate = 500000
location_ids = [1, 2]
[signals]
speed_mps = { mean = ["WHEELS.SPEED"], unit = "km/h", scale = 1.0, missing_when = ["WHEELS.PAGE"] }
accel_long_mps2 = { signal = "speed_mps", differentiate = true, sign_known = false }
brake_pressed = [{ signal = "WHEELS.PAGE", equals = [1, "on"], hold_s = 0.5 }]
[chassis]
mass_kg = 1500
"""


def _format_lines(template, header=""):
    rows = enumerate(zip(TIMES_S, WHEELS, strict=True))
    return header + "".join(
        template.format(n=n, t=t, s=n / 10, us=round(t * 1e6), hex=h, b=bytes.fromhex(h).hex(" "),
                    c=bytes.fromhex(h).hex(","), k=n % 16) + "\n"
        for n, (t, h) in rows
    )  # fmt: skip


LOG = _format_lines("({t:.6f}) can0 0AA#{hex}\n({t:.6f}) can0 7E8#03410D2{k:X}00000000")
TEXTS = {
    "can.log": LOG,
    "screen.txt": _format_lines(" ({t:.6f})  can0  0AA   [8]  {b}"),
    "savvy.csv": _format_lines(
        "{us},000000AA,false,0,8,{c},", "Time Stamp,ID,Extended,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8\n"
    ),
    "cabana.csv": _format_lines("{s},0xAA,0,0x{hex}", "time,addr,bus,data\n"),
    "tesla.txt": _format_lines("129AA0{k:X}AABBCCDDEEFF\n0AA{hex}", "STFAP 129,7FF\n"),
    "can.sketch.txt": _format_lines(
        "82{n:02}0 Standard ID: 0x0AA  DLC: 8  Data: {b}", "CAN init ok\n"
    ),
    "can.clock.csv": _format_lines(
        "10:15:{n:02}.5;RX;0x0AA;8;{b};", "Zeit;Art;Kennung;Anzahl;Inhalt\n"
    ),
    "transport.log": _format_lines(
        "({t:.6f}) can0 7E8#1009410D2{k:X}0C1020\n({t:.6f}) can0 7E8#21100102\n"
        "({t:.6f}) can0 1CECFF00#20090002FFE3FE00\n({t:.6f}) can0 1CEBFF00#01{hex:.14}\n"
        "({t:.6f}) can0 1CEBFF00#02{hex:.14}"
    ),
    "plain.csv": SPEEDS,
    "dated.csv": _format_lines(
        "04.05.2024;10:15:{n:02},5;{n},5 km/h;on", "Trip\nDate;Time;Speed;Brake\n;;km/h;\n"
    ),
    "long.csv": _format_lines(
        '"{s}";"Vehicle speed";"{n}";"km/h"', '"SECONDS";"PID";"VALUE";"UNITS"\n'
    ),
    "track.gpx": gps_files.format_gpx(POINTS, "<x:speed>{0.speed_mps:.1f}</x:speed>"),
    "track.nmea": gps_files.format_blackvue(POINTS, 1) + gps_files.format_gga(POINTS[-1]),
    "track.vbo": gps_files.format_vbo(POINTS),
    "zone.csv": _format_lines("04-мая-2024 10:15:{n:02} CEST;{n}", 'Zeit;"Tempo\n(km/h)"\n'),
    "laps.csv": _format_lines("{k},{n}0,{n}\n{k},{n}5,{n}", "Lap,Elapsed Time (ms),Speed (MPH)\n"),
    "vcds.csv": _format_lines(
        ",{s},8{n},{s},{n}", ",,RPM,,Speed\n,TIME,,TIME,\nMarker,STAMP,,STAMP,mph\n"
    ),
    "driving_log.csv": _format_lines("IMG/center_2024_05_04_10_15_{n:02}_000.jpg,,,0.{k},1,0,{n}"),
    "catalog_0.catalog": _format_lines(
        '{{"_index": {n}, "_timestamp_ms": 1{n:02}00, "cam/image_array": "a", "user/angle": 0.{k}}}'
    ),
    "car.dbc": DBC,
    "car.toml": PROFILE,
    "tracks.csv": _format_lines(
        "{s},7,2{n},3.5,4.2,10,left\n{s},ego,{n},0,,0,",
        "time_s,id,x_m,y_m,length_m,yaw_deg,signals\n",
    ),
    "map.json": json.dumps(
        {
            "format_version": 1,
            "roads": [{"points_m": [[0, 0], [50, 0], [90, 9]], "width_m": 7, "lanes": 2}],
            "lights": [{"points_m": [[9, 0], [9, 3]], "width_m": 1, "changes": [[0, "red"]]}],
            "poses": [[0, 0, 0, 0], [2, 20, 0, 0]],
        },
        indent=0,
    ),
}


def write_samples(directory):
    """Write the samples to `directory`, and return their bytes by file name."""
    for name, text in TEXTS.items():
        (directory / name).write_text(text, "utf-8")
    for suffix in ("asc", "blf", "trc", "csv", "mf4"):
        options = {"compression_level": 0} if suffix == "mf4" else {}
        with can.Logger(directory / f"frames.{suffix}", **options) as writer:
            for message in can.LogReader(directory / "can.log"):
                message.channel = 0
                writer(message)
    packets = [(n * 10**8, pack_can_frame(0xAA, bytes.fromhex(h))) for n, h in enumerate(WHEELS)]
    (directory / "can.pcap").write_bytes(pack_pcap(packets))
    indexed_packets = [(time_ns, 0, content) for time_ns, content in packets]
    (directory / "can.pcapng").write_bytes(pack_pcapng(indexed_packets, [b"can0"]))
    with asammdf.MDF(version="4.10") as mdf:
        scaled = {"unit": "km/h", "conversion": {"a": 0.5, "b": 1}}
        mdf.append([asammdf.Signal(np.arange(24), np.arange(24) / 10, name="Speed", **scaled)])
        mdf.save(directory / "plain.mf4")
    telemetry = {1: 1, 2: 1, 4: 3.5, 6: -9.0, 11: 48.0, 12: 11.5, 13: 90.0}
    write_clip(directory / "front.mp4", range(8), telemetry=lambda _: telemetry, quality=40)
    records = [gps_files.pack_novatek(point) for point in POINTS[:2]]
    gps_files.append_novatek(write_clip(directory / "novatek.mp4", range(12), quality=40), records)
    write_workbook(directory / "sheet.xlsx", {"Log": [["time_s", "x"], [0, 1], [(0.5,), "a"]]})
    write_zip(directory / "card.zip", {"a/plain.csv": SPEEDS}, zipfile.ZIP_STORED)
    drive = canfuse.import_files(directory / "drive", directory / "plain.csv").drive
    for name in ("export.parquet", "export.mcap"):
        canfuse.export_drive(drive, directory / name)
    shutil.rmtree(drive.directory)
    return {path.name: path.read_bytes() for path in sorted(directory.iterdir())}
