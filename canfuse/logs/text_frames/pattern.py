"""The regular expression that extracts the fields of a line, generated from a `Layout`.

Its groups are the roles, `data`, and `words_N` for text that may hold flags or a bus name.
"""

import re
from collections.abc import Iterable

from canfuse.logs.text_frames.layout import ID, Layout
from canfuse.logs.text_frames.payload import is_majority, is_zero_padded
from canfuse.logs.text_frames.tokens import HEX, WORD

_MAX_FLAG_VALUE_COUNT = 8
_PADDING = "[ \"']*"


def build_line_pattern(layout: Layout) -> str:
    payload = layout.payload
    column_count = max(payload.start, max(layout.roles.values()) + 1)
    if payload.tokenizer.delimiter:
        return _build_delimited_pattern(layout, column_count)
    return _build_free_pattern(layout, column_count)


def build_canonical_pattern(layout: Layout, groups: list[str]) -> str | None:
    """Return a pattern with the same `groups` for lines that are spelled like a typical row.

    It needs no backtracking, so it is several times faster. None if columns follow the payload.
    """
    payload, roles = layout.payload, {index: role for role, index in layout.roles.items()}
    rows = [row for row in payload.rows if row.data]
    row, delimiter = rows[len(rows) // 2], payload.tokenizer.delimiter
    if max(roles) >= payload.start or any(row.cells[payload.start :]):
        return None

    def build_group(name: str, pattern: str) -> str:
        return f"(?P<{name}>{pattern})" if name in groups else pattern

    parts = []
    for index, cell in enumerate(row.cells[: payload.start]):
        role = roles.get(index, "")
        if role in ("id", "length") or (cell.isalnum() and not delimiter and role != "time"):
            column = f"{'0x' * cell.startswith('0x')}{HEX}{{1,10}}"
        elif delimiter and role != "time":
            column = f'[^{delimiter}"]*'
        else:
            column = "[0-9]+".join(map(_escape_text, re.split("[0-9]+", cell)))
        if delimiter:
            parts.append(f"{build_group(role or f'words_{index}', column)}[{delimiter}]")
        else:
            gap = _escape_text(row.gaps[index]) or " *" * (not index)
            parts.append(build_group(f"words_{index}", gap) + build_group(role, column))
    if payload.is_packed:
        prefix = "0x" * (f"0x{''.join(row.data)}" in layout.lines[row.line_index])
        data = prefix + build_group("data", f"{HEX}+")
    else:
        byte = _build_byte_pattern(layout)
        marks = [payload.separator] if payload.cell_count == 1 or not delimiter else [delimiter]
        data = build_group("data", f"{byte}(?:{_build_class(marks)}(?:{byte})?)*")
    return f"^{''.join(parts)}{build_group('words_data', _escape_text(row.data_gap))}{data}$"


def _escape_text(text: str) -> str:
    """Return a pattern for `text`, in which a run of spaces may have any length."""
    characters = re.sub(" +", " ", text)
    return "".join(" +" if item == " " else f"\\x{{{ord(item):X}}}" for item in characters)


def _build_class(texts: Iterable[str]) -> str:
    """Return a character class of white space and the punctuation in `texts`."""
    characters = sorted(set(re.sub(r"[0-9A-Za-z_]", "", "".join(set(texts)))) | {" ", "\t"})
    return f"[{''.join(f'\\x{{{ord(character):X}}}' for character in characters)}]"


def _build_byte_pattern(layout: Layout) -> str:
    tokens = layout.payload.tokens
    prefix = "0[xX]" * is_majority(token[1:2] in ("x", "X") for token in tokens)
    return prefix + (f"{HEX}{{2}}" if is_zero_padded(tokens) else f"{HEX}{{1,3}}")


def _build_data_pattern(layout: Layout, separator: str) -> str:
    if layout.payload.is_packed:
        return f"(?:0[xX])?(?P<data>{HEX}*)"
    byte = _build_byte_pattern(layout)
    return f"(?P<data>{byte}(?:{separator}{byte})*)"


def _build_column_pattern(layout: Layout, index: int) -> str:
    role = next((role for role, column in layout.roles.items() if column == index), "")
    kind, tokenizer = layout.get_kind(index), layout.payload.tokenizer
    if role == "id":
        pattern = ID
    elif role == "length":
        pattern = f"(?:0[xX])?{HEX}{{1,2}}"
    elif tokenizer.delimiter and (role != "time" or layout.dialect.start_pattern or kind == "text"):
        pattern = f'[^{tokenizer.delimiter}"]*'
    elif role == "fraction":
        pattern = "[0-9]+"
    elif role == "time" or not is_majority(map(str.isalnum, layout.payload.columns[index])):
        pattern = tokenizer.patterns.get(kind, tokenizer.patterns["token"])
    else:
        pattern = tokenizer.patterns["token"]
    return f"(?P<{role}>{pattern})" if role else pattern


def _build_delimited_pattern(layout: Layout, column_count: int) -> str:
    payload = layout.payload
    delimiter = f"[{payload.tokenizer.delimiter}]"
    cells = []
    for index in range(column_count):
        values = set(payload.columns[index])
        any_cell = f'(?: *"[^"]*"|[^{payload.tokenizer.delimiter}]*)'
        if index in layout.roles.values():
            cells.append(f"{_PADDING}{_build_column_pattern(layout, index)}{_PADDING}")
        elif (
            index < payload.start
            and len(values) <= _MAX_FLAG_VALUE_COUNT
            and any(value[:1].isalpha() for value in values)
        ):
            cells.append(f"(?P<words_{index}>{any_cell})")
        else:
            cells.append(any_cell)
    before, after = delimiter.join(cells[: payload.start]), delimiter.join(cells[payload.start :])
    end = f"(?:{delimiter}|$)"
    if payload.cell_count == 1:
        punctuation = r"[ :.\-]+"
        inner = _build_data_pattern(layout, punctuation)
        if not payload.is_packed:
            # A delimiter separates bytes only inside quotes or brackets.
            is_quoted = (
                payload.tokenizer.delimiter != "," or '"' in layout.lines[layout.first_line_index]
            )
            inner = _build_data_pattern(layout, r"[ ,:.\-]+" if is_quoted else punctuation)
        data = rf"[ \x22'\[({{]*{inner}?[ \x22'\])}}]*"
    elif after and payload.cell_count:
        cell = f"{_PADDING}(?:{_build_byte_pattern(layout)})?{_PADDING}"
        data = f"(?P<data>{cell}(?:{delimiter}{cell}){{{payload.cell_count - 1}}})"
    else:
        byte = _build_byte_pattern(layout)
        repeat = (
            f"{{0,{payload.cell_count - 1}}}"
            if payload.cell_count and payload.cell_count < len(layout.header) - payload.start
            else "*"
        )
        next_byte = f"{_PADDING}{delimiter}{_PADDING}{byte}"
        data = f"{_PADDING}(?P<data>{byte}(?:{next_byte}){repeat})?{_PADDING}"
        if not after and "length" not in layout.roles and len(payload.columns) == payload.start:
            end = f"{delimiter}*$"
    if not payload.start:
        return f"^{data}{delimiter}{after}{end}"
    if after:
        optional = "" if payload.cell_count else "?"
        return f"^{before}{delimiter}(?:{data}{delimiter}){optional}{after}{end}"
    return f"^{before}(?:{delimiter}{data}{end}|$)"


def _build_free_pattern(layout: Layout, column_count: int) -> str:
    payload, id_index = layout.payload, layout.roles["id"]

    def build_gap(texts: list[str], name: str = "", *, is_first: bool = False) -> str:
        marks = _build_class(texts)
        gap = f"{marks}{'*' if is_first else '+'}(?:{WORD}(?:{marks}+|$))*"
        return f"(?P<words_{name}>{gap})" if name else gap

    def build_column(index: int) -> str:
        texts = [row.gaps[index] for row in payload.rows if index < len(row.cells)]
        has_words = any(re.search("[A-Za-z]", text) for text in set(texts))
        is_label = index in (layout.roles.get("extended"), layout.roles.get("remote"))
        has_capture_group = (has_words or index == id_index + 1) and not is_label
        gap = build_gap(texts, str(index) * has_capture_group, is_first=index in (0, payload.start))
        return gap + _build_column_pattern(layout, index)

    before = "".join(map(build_column, range(payload.start)))
    after = "".join(map(build_column, range(payload.start, column_count)))
    data_gap = build_gap([row.data_gap for row in payload.rows], "data")
    end_marks = _build_class(row.end_gap for row in payload.rows)
    data = _build_data_pattern(layout, f"{_build_class([payload.separator])}+")
    if after:
        last_marks = _build_class(
            gap for row in payload.rows for gap in row.gaps[column_count:][:1]
        )
        return f"^{before}{data_gap}(?:{data}{end_marks})?{after}(?:{last_marks}|$)"
    has_tail = not is_majority(
        len(row.cells) == payload.start and not re.search(r"\w", row.end_gap)
        for row in payload.rows
    )
    # Without a length, only the end of the line shows that no byte is corrupt.
    end = f"(?:{end_marks}|$)" if has_tail or "length" in layout.roles else f"{end_marks}*$"
    return f"^{before}(?:{data_gap}(?:{data}{end}|$)|$)"
