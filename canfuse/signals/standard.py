"""The standard signals, and name-based classification of other signals."""

import re
from dataclasses import dataclass

from canfuse.signals.series import SignalKind
from canfuse.units import get_conversion_factor


@dataclass(frozen=True)
class StandardSignal:
    unit: str
    kind: SignalKind = "measurement"
    is_steering_proxy: bool = False  # As a model input, it leaks the steering target.


# Left and forward are positive.
STANDARD_SIGNALS = {
    "speed_mps": StandardSignal("m/s"),
    "steering_deg": StandardSignal("deg", is_steering_proxy=True),
    # From -1 to 1 at full lock, as in Donkeycar and the Udacity simulator.
    "steering_normalized": StandardSignal("", is_steering_proxy=True),
    "steering_rate_dps": StandardSignal("deg/s", is_steering_proxy=True),
    "yaw_rate_dps": StandardSignal("deg/s", is_steering_proxy=True),
    "accel_long_mps2": StandardSignal("m/s^2"),
    "accel_lat_mps2": StandardSignal("m/s^2", is_steering_proxy=True),
    "wheel_speed_fl_mps": StandardSignal("m/s", is_steering_proxy=True),
    "wheel_speed_fr_mps": StandardSignal("m/s", is_steering_proxy=True),
    "wheel_speed_rl_mps": StandardSignal("m/s", is_steering_proxy=True),
    "wheel_speed_rr_mps": StandardSignal("m/s", is_steering_proxy=True),
    "steering_torque_nm": StandardSignal("Nm", is_steering_proxy=True),
    "accelerator_pct": StandardSignal("%"),
    "throttle_pct": StandardSignal("%"),
    "brake_pressed": StandardSignal("", "state"),
    "blinker_left": StandardSignal("", "state", is_steering_proxy=True),
    "blinker_right": StandardSignal("", "state", is_steering_proxy=True),
    "engine_rpm": StandardSignal("rpm"),
    "battery_voltage_v": StandardSignal("V"),
    "battery_current_a": StandardSignal("A"),
    "battery_power_kw": StandardSignal("kW"),
    "battery_charge_pct": StandardSignal("%"),
    "heading_deg": StandardSignal("deg", "heading", is_steering_proxy=True),
    "latitude_deg": StandardSignal("deg"),
    "longitude_deg": StandardSignal("deg"),
    # Estimated only at high friction utilization, which occurs mainly in curves.
    "friction_left": StandardSignal("", is_steering_proxy=True),
    "friction_right": StandardSignal("", is_steering_proxy=True),
    "friction_left_uncertainty": StandardSignal("", is_steering_proxy=True),
    "friction_right_uncertainty": StandardSignal("", is_steering_proxy=True),
}
FRICTION = ("friction_left", "friction_right")
ESTIMATED = (*FRICTION, *(f"{name}_uncertainty" for name in FRICTION))
FRICTION_SOURCES = (
    *(f"wheel_speed_{wheel}_mps" for wheel in ("fl", "fr", "rl", "rr")),
    *("accel_long_mps2", "accel_lat_mps2", "steering_deg", "yaw_rate_dps"),
)

_COORDINATE_NAME = re.compile(
    r"latt?itud(?!inal)|longt?itud(?!inal)|easting|northing|breitengrad|ngengrad|breedtegraad"
    r"|lengtegraad|breddegrad|lengdegrad|leveysaste|pituusaste|rechtswert|hochwert|geogra[fp]"
    r"|\benlem|\bboylam|широт|долгот|довгот|[緯纬經経经]度|[北南][緯纬]|[東东西][経經经]|위도|경도"
    r"|\b(utm|ecef|mgrs|wgs|geohash)\b|\b(gps|gnss|geo|nav) ?(pos|coord|koord|[xyz]\b)"
    r"|\b(gps|gnss|geo|nav|pos)(lat|lon|long|lng)\b"
)
# These words also name other quantities, such as a width or a bus address.
_AMBIGUOUS_NAME = re.compile(
    r"\b(latt?|lon|long|lng|address|adresse|street|location|standort|[ck]oordinate[sn]?)\b"
)
_DIMENSION_NAME = re.compile(r"\b(breite|l(ä|ae|a)nge|breedte|lengte|szerokość|długość)\b")
_MOTION = re.compile(r"acc|\bg\b|jerk|force|dist|vel|speed|ctl|ctrl|control|trim|active|\bm/s")
_HEADING = re.compile(r"heading|bearing|course|azimuth")
_STEERING = re.compile(r"steer|lenk|yaw|gier|\blat|quer|wheel|whl|blink|turn|\bsas\b|\beps\b|gyro")


def is_location(name: str, unit: str = "") -> bool:
    """Return whether the name may denote a position. `canfuse.privacy` also tests the values."""
    if is_coordinate_name(name):
        return True
    signal_words = f"{split_words(name.rpartition('.')[2])} {unit.lower()}"
    if _DIMENSION_NAME.search(signal_words) and get_conversion_factor(unit, "deg"):
        return True
    return bool(_AMBIGUOUS_NAME.search(signal_words)) and not _MOTION.search(signal_words)


def is_coordinate_name(name: str) -> bool:
    """Return whether `name` has a word that denotes only a geographic coordinate."""
    return bool(_COORDINATE_NAME.search(split_words(name)))


def is_steering_proxy(name: str) -> bool:
    if name in STANDARD_SIGNALS:
        return STANDARD_SIGNALS[name].is_steering_proxy
    return bool(_STEERING.search(split_words(name)) or _HEADING.search(name.lower()))


def infer_signal_kind(name: str, unit: str, *, is_discrete: bool) -> SignalKind:
    is_angle = not unit or get_conversion_factor(unit, "deg") is not None
    if is_angle and _HEADING.search(name.rpartition(".")[2].lower()) and (unit or not is_discrete):
        return "heading"
    return "state" if is_discrete else "measurement"


def split_words(name: str) -> str:
    """Return the words of a snake_case or CamelCase name, in lower case and without digits."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.sub(r"[\W\d_]+", " ", spaced).lower()
