"""What a signal's name and unit indicate about its content."""

import re

from canfuse.signals.standard import split_words
from canfuse.units import get_conversion_factor, is_known_unit

_VIN_NAME = re.compile(
    r"\b(vin[a-d]?|fin|fgnr)\b|fahrgestell|fahrzeug ?ident|veh(icle)? ?ident|chassis ?(n[or]|num)"
    r"|bastidor|telaio|车架号|車台番号|车辆识别|차대"
)
_WORD_ORDER_NAME = re.compile(r"\b(hi|high|lo|low|h|l|[ml]s[bw]|upper|lower|hw|lw)\b")
_ORDINARY_NAME = re.compile(
    r"time|zeit|clock|date|epoch|\butc\b|tick|count|\bcnt|\bctr|zaehl|crc|che?c?k ?sum|hash|\bmac\b"
    r"|serial|version|\bid\b|\bpart\b|odo|mileage|dist|trip|temp|volt|current|press|torque|energy"
    r"|power|fuel|\bso[ch]\b|charge|batt|speed|\bvel|accel|\bacc\b|accura|precision|dop\b|\bsat"
    r"|steer|lenk|angle|winkel|pitch|roll|yaw|slope|\bgrade|curv|gyro|head|bearing|course|\balt"
    r"|height|elev|ratio|gain|bias|calib|offset|pedal|throttle|lambda|rpm|wheel|valid|status|\bfix"
    r"|error|quality|confidence|variance|\bstd|rate\b"
)
_ORDINARY_UNIT = re.compile(
    r"[/%]|per|cels|fahr|kelvin|volt|amper|watt|newto|pasca|bar|hour|liter|litre|ohm|psi"
    r"|^(°|deg|degrees?|º|\ufffd)?[ _]?[cfk]$|^[kmµu]?(pa|hz|wh|ah|[vawlg]|nm)$|℃|℉"
)
_DEGREE_UNIT = re.compile(r"deg|[°º]|grad|град|度|도|derece|stop[ni]|semicirc")


def is_vin_name(name: str) -> bool:
    return bool(_VIN_NAME.search(split_words(name)))


def is_word_order_name(name: str) -> bool:
    """Return whether `name` marks the high or low word of a wider integer."""
    return bool(_WORD_ORDER_NAME.search(split_words(name)))


def is_ordinary_name(name: str) -> bool:
    """Return whether `name`, without its message name, states a quantity other than position."""
    return bool(_ORDINARY_NAME.search(split_words(name.rpartition(".")[2])))


def is_ordinary_unit(unit: str) -> bool:
    """Return whether no coordinate can have `unit`. An unknown unit may be degrees."""
    unit = unit.strip().lower().removeprefix("unit_")
    is_coordinate_unit = any(get_conversion_factor(unit, target) for target in ("deg", "m"))
    is_arc_subdivision = unit.startswith(("min", "sec")) or unit in ("n/a", "ms")
    if is_coordinate_unit or is_arc_subdivision or unit.startswith(("1/", "deg/1")):
        return False
    return is_known_unit(unit) or bool(_ORDINARY_UNIT.search(unit))


def is_angle_unit(unit: str) -> bool:
    is_angle = get_conversion_factor(unit, "deg") is not None or _DEGREE_UNIT.search(unit.lower())
    return bool(is_angle) and not is_ordinary_unit(unit)
