"""Inference of the radix of a text frame log's ids and bytes. None means ambiguous."""

from collections.abc import Iterable

from canfuse.logs.frames import MAX_STANDARD_ID
from canfuse.logs.text_frames.payload import has_hex_mark, is_majority, is_zero_padded

# A hexadecimal id has no letter with a probability of about 0.4.
_MIN_DECIMAL_ID_COUNT = 16
# So many hexadecimal digits include no letter with a probability of (10/16)^12, or 0.4%.
_MIN_DECIMAL_DIGIT_COUNT = 12


def infer_data_radix(tokens: list[str]) -> int | None:
    letter_count = sum(map(has_hex_mark, tokens))
    wide_count = sum(len(token) == 3 and token.isdigit() for token in tokens)
    if letter_count != wide_count:
        return 16 if letter_count > wide_count else 10
    return 16 if is_zero_padded(tokens) else None


def infer_id_radix(ids: list[str], data_radix: int) -> int | None:
    """Infer the radix of `ids` from their digits and range."""
    if is_majority(map(has_hex_mark, ids), 0.002):
        return 16
    distinct = {text for text in ids if text.isdigit()}
    has_leading_zero = any(len(text) > 1 and text[0] == "0" for text in distinct)
    # In hexadecimal, 800 to 2047 would be 29-bit ids, and nine digits would exceed 29 bits.
    values = [int(text) for text in distinct]
    exceeds_hex = any(800 <= value <= MAX_STANDARD_ID or value >= 10**8 for value in values)
    if has_leading_zero:
        return 16 if data_radix == 16 and not exceeds_hex else None
    is_unlikely_hex = len(distinct) >= _MIN_DECIMAL_ID_COUNT and data_radix == 10
    return 10 if exceeds_hex or is_unlikely_hex else None


def resembles_decimal(ids: Iterable[str]) -> bool:
    """Return whether `ids` have no letter, and that is unlikely if they are hexadecimal."""
    distinct = set(ids)
    if not all(text.isascii() and text.isdigit() for text in distinct):
        return False
    values = set(map(int, distinct))
    # Designers prefer round and consecutive ids, so a zero or a successor is no evidence.
    groups = {value // 10 for value in values}
    digit_count = sum(
        number % 10 != 0 and number - 1 not in numbers
        for numbers in (values, groups)
        for number in numbers
    )
    # 256, 288 and 512 are round only if they are decimal.
    round_count = sum(value % 16 == 0 and value % 10 != 0 for value in values)
    # 208, 209, 210 would skip 20A to 20F.
    has_decimal_carry = any({value - 2, value - 1} <= values for value in values if value % 10 == 0)
    return (
        digit_count >= _MIN_DECIMAL_DIGIT_COUNT
        or round_count > max(len(values) / 2, 1)
        or has_decimal_carry
    )
