"""Inference of the role of each column of a text frame log."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from canfuse.logs.frames import FD_LENGTHS, MAX_STANDARD_ID
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.text_frames.layout import ID, ROLE_NAMES, Layout
from canfuse.logs.text_frames.payload import (
    Payload,
    has_hex_mark,
    is_majority,
)
from canfuse.logs.text_frames.split_time import is_time_fraction
from canfuse.logs.text_frames.tokens import DATE, HEX

_TIME_OF_DAY = re.compile(r"(?i)\d{1,2}:\d{1,2}:\d{1,2}([.,]\d+|:\d{3})?( ?[ap]m)?")


def assign_roles(layout: Layout, stated_cells: Mapping[str, int]) -> bool:
    """Fill `layout.roles`, and return whether the rows are frames."""
    payload = layout.payload
    for role, cell_index in stated_cells.items():
        indices = [i for i in layout.list_free_columns() if payload.get_cell_index(i) == cell_index]
        if role != "data":
            if not indices:
                return False
            layout.roles[role] = indices[0]
    _assign_length(layout)
    for role in ("extended", "remote", "bus"):
        for index in layout.list_free_columns():
            is_flag = is_majority(
                len(cell) == 1 or cell.isalpha() for cell in payload.columns[index]
            )
            if layout.has_name(index, role) and (is_flag or role == "bus"):
                layout.roles.setdefault(role, index)
    _assign_fraction(layout)
    _assign_time(layout)
    _assign_id(layout)
    if "id" not in layout.roles or _is_id_within_payload(layout):
        return False
    _assign_date(layout)
    _assign_bus(layout)
    return _has_frame_evidence(layout)


def _parse_digits(cells: list[str]) -> list[int]:
    return [int(cell) for cell in cells if re.fullmatch("[0-9]{1,2}", cell)]


def _is_in_byte_run(payload: Payload, index: int) -> bool:
    """Return whether only bytes lie from column `index` to the payload, as in an OBD-II reply."""
    columns = payload.columns[index : payload.start]
    return len(columns) > 1 and all(
        is_majority(re.fullmatch(f"(0[xX])?{HEX}{{2}}", cell) for cell in cells)
        for cells in columns
    )


def _assign_length(layout: Layout) -> None:
    payload = layout.payload
    counts = [len(row.data) for row in payload.rows]
    is_padded = is_majority(count == 8 for count in counts)
    stated_index = layout.roles.get("length")
    candidates = []
    for index in layout.list_free_columns() if stated_index is None else [stated_index]:
        cells = payload.columns[index]
        is_exact = is_majority(
            cell.upper().lstrip("0X")
            in (str(count), str(code := FD_LENGTHS.index(count)), f"{code:X}")
            for cell, count in zip(cells, counts, strict=True)
            if count in FD_LENGTHS[1:]
        )
        values = _parse_digits(cells)
        is_small = len(values) >= 0.8 * len(cells) and is_majority(value <= 8 for value in values)
        is_named = layout.has_name(index, "length")
        if stated_index is None and not is_named and _is_in_byte_run(payload, index):
            continue
        if is_exact or (is_small and (is_named or (is_padded and 8 in values))):
            candidates.append((is_exact, is_named, -abs(index - payload.start), index))
        elif (
            is_small
            and is_padded
            and index == payload.start - 1
            and max(values) > 1
            and not layout.get_name(index)
        ):
            layout.ambiguities["length"] = [index]
    if candidates:
        layout.has_exact_length, _, _, layout.roles["length"] = max(candidates)
    if "length" in layout.roles:
        layout.ambiguities.pop("length", None)


def _assign_fraction(layout: Layout) -> None:
    """Assign `time` and `fraction` to two adjacent columns, if that leaves one for the id."""
    columns, free_indices = layout.payload.columns, layout.list_free_columns()
    time_indices = [layout.roles["time"]] if "time" in layout.roles else free_indices
    for index in time_indices:
        if (
            index + 1 in free_indices
            and not layout.has_name(index + 1, "id")
            and is_time_fraction(columns[index], columns[index + 1], layout.get_name(index + 1))
        ):
            roles = {**layout.roles, "time": index, "fraction": index + 1}
            _assign_id(candidate := replace(layout, roles=dict(roles), ambiguities={}))
            if "id" in candidate.roles:
                layout.roles = roles
                return


def _assign_date(layout: Layout) -> None:
    """Select the column of dates that completes a time of day."""
    columns, time_index = layout.payload.columns, layout.roles.get("time")
    if time_index is None or not is_majority(map(_TIME_OF_DAY.fullmatch, columns[time_index])):
        return
    for index in layout.list_free_columns():
        if is_majority(re.fullmatch(DATE, cell) for cell in columns[index]):
            layout.roles.setdefault("date", index)


def _assign_time(layout: Layout) -> None:
    """Select a column that rises, but not by one per line. Otherwise it may hold deltas."""
    payload, candidates = layout.payload, []
    line_steps = np.diff([row.line_index for row in payload.rows])
    for index in layout.list_free_columns():
        kind, cells = layout.get_kind(index), payload.columns[index]
        is_named = layout.has_name(index, "time")
        has_fraction = is_majority((re.search(r"[.,]\d|:\d{3}", cell) for cell in cells), 0.3)
        if kind in ("date", "clock") or (is_named and layout.dialect.start_pattern):
            candidates.append((True, has_fraction, True, is_named, has_fraction, -index))
        elif kind == "number" and not layout.has_name(index, "id"):
            matches = (re.match(r"-?\d{1,20}(\.\d+)?", cell.replace(",", ".")) for cell in cells)
            steps = np.diff([float(match[0]) if match else np.nan for match in matches])
            is_counter = not has_fraction and is_majority(steps == line_steps)
            # A series of ids in ascending order restarts, so few rows differ from all others.
            is_rising = (
                is_majority(steps >= 0, 0.75)
                and (steps > 0).any()
                and (
                    has_fraction
                    or is_majority(steps >= 0, 0.97)
                    or len(set(cells)) > 0.7 * len(cells)
                )
            )
            if is_named or has_fraction or (is_rising and not is_counter):
                # An integer column that rises is finer than a clock of whole seconds.
                candidates.append(
                    (
                        bool(is_rising),
                        bool(has_fraction or is_rising),
                        False,
                        is_named,
                        has_fraction,
                        -index,
                    )
                )
    if candidates:
        layout.roles.setdefault("time", -max(candidates)[-1])


def _has_hex_id(cells: list[str]) -> bool:
    return any(has_hex_mark(cell) and not cell.isalpha() for cell in cells) or (
        is_majority(len(cell) > 1 and cell.isalpha() for cell in cells) and len(set(cells)) > 1
    )


def _assign_id(layout: Layout) -> None:
    if "id" in layout.roles:
        return
    payload, columns = layout.payload, layout.payload.columns
    candidates: list[int] = []
    for index in layout.list_free_columns():
        cells = columns[index]
        is_named = layout.has_name(index, "id")
        # After the payload, an unnamed number may be a checksum or a period.
        if index >= payload.start and not is_named:
            has_evidence = _has_hex_id(cells) or (
                not payload.start and payload.is_hex and payload.is_varying
            )
            has_earlier_id = any(other < payload.start for other in candidates)
            if has_earlier_id or not (
                has_evidence and payload.tokenizer.delimiter and payload.cell_count
            ):
                continue
        distinct = {cell for cell in cells if re.fullmatch(ID, cell)}
        is_serial = (
            len(cells) > 20
            and len(distinct) > 0.97 * len(cells)
            and cells == sorted(cells, key=lambda cell: (len(cell), cell))
        )
        is_short = all(len(cell) < 2 or not cell.strip("0xX") for cell in distinct)
        if (
            is_majority((cell in distinct for cell in cells), 0.8)
            and not is_short
            and (is_named or not is_serial)
        ):
            candidates.append(index)
    if named := [index for index in candidates if layout.has_name(index, "id")]:
        candidates = named
    # Flags are constant, and a packet's size or period is decimal.
    varying = [index for index in candidates if len(set(columns[index])) > 1] or candidates
    hexadecimal = [index for index in candidates if _has_hex_id(columns[index])] or candidates
    selected = [index for index in varying if index in hexadecimal]
    if candidates:
        layout.roles["id"] = (selected or candidates)[0]
    if len(selected) != 1 and candidates:
        layout.ambiguities["id"] = selected or candidates


def _is_id_within_payload(layout: Layout) -> bool:
    """Return whether the id may be a byte of the payload, with the real id in a later column."""
    payload, index = layout.payload, layout.roles["id"]
    return (
        index < payload.start
        and layout.roles.get("length") != payload.start - 1
        and payload.cell_count != 1
        and not payload.is_packed
        and payload.max_length < 8
        and not layout.has_name(index, "id")
        and any(other >= payload.start for other in layout.list_free_columns())
        and all(
            is_majority(re.fullmatch(f"{HEX}{{0,2}}", cell) for cell in cells)
            for cells in payload.columns[index : payload.start]
        )
        and is_majority(row.data_gap.strip() == payload.separator for row in payload.rows)
    )


def _assign_bus(layout: Layout) -> None:
    """Take an unnamed column of single digits as the bus, unless it marks the 29-bit ids."""
    columns, candidates = layout.payload.columns, []
    ids = [re.sub(r"^0[xX]|[hHxX]$", "", cell).lstrip("0") for cell in columns[layout.roles["id"]]]
    is_extended = [len(text) > len(str(MAX_STANDARD_ID)) for text in ids]
    for index in layout.list_free_columns():
        cells = columns[index]
        is_named = layout.payload.tokenizer.delimiter and layout.get_name(index)
        if index >= layout.payload.start or is_named or [index] == layout.ambiguities.get("length"):
            continue
        if (
            any(is_extended)
            and cells == [str(int(flag)) for flag in is_extended]
            and not all(is_extended)
        ):
            layout.roles.setdefault("extended", index)
        elif is_majority(len(cell) == 1 and cell.isdigit() for cell in cells):
            candidates.append(index)
    varying = [index for index in candidates if len(set(columns[index])) > 1]
    if "bus" in layout.roles:
        return
    if len(varying) > 1:
        layout.ambiguities["bus"] = varying
    elif varying or len(candidates) == 1:
        layout.roles["bus"] = (varying or candidates)[0]


def _has_frame_evidence(layout: Layout) -> bool:
    """Return whether the rows cannot be a table of signals whose values happen to be small."""
    payload, id_index = layout.payload, layout.roles["id"]
    has_hex_id = _has_hex_id(payload.columns[id_index])
    has_id = has_hex_id or layout.has_name(id_index, "id")
    has_data_name = layout.has_name(None, "data")
    is_split = not (payload.is_packed or payload.tokenizer.delimiter)
    if payload.is_packed and not (layout.has_exact_length or has_data_name):
        following = "".join(payload.rows[-1].cells[payload.start : payload.start + 1])
        if payload.max_length < 8 and (not payload.rows[-1].data_gap.endswith("#") or following):
            return False
    next_cells = [cell for column in payload.columns[payload.start :][:1] for cell in column]
    if (
        is_split
        and not layout.has_exact_length
        and is_majority((len(cell) <= 2 for cell in next_cells), 0.5)
    ):
        return False  # The bytes continue after another separator.
    if layout.dialect.title:
        return True
    if has_data_name and has_id:
        return payload.is_hex or has_hex_id or "length" in layout.roles or payload.max_length >= 4
    if layout.header:
        names = [normalize_name(cell) for cell in layout.header]
        has_id_name = any(re.fullmatch(ROLE_NAMES["id"], name) for name in names)
        has_length = layout.has_exact_length and payload.max_length >= 8
        if payload.is_hex:
            return has_hex_id or has_length or (not payload.is_packed and payload.max_length >= 4)
        if has_hex_id and payload.cell_count == 1 and payload.max_length >= 8:
            return True
        has_names = has_id_name and any(re.fullmatch(ROLE_NAMES["data"], name) for name in names)
        return (has_hex_id or has_names) and has_length
    if payload.is_hex:
        return has_id or layout.has_exact_length or payload.max_length >= 4
    is_full = payload.max_length == 8
    return (has_id and (is_full or layout.has_exact_length)) or (
        is_full and layout.has_exact_length
    )
