"""Selection of the tokenizer and payload columns that best explain a text frame log."""

import re
from collections.abc import Mapping

from canfuse.logs.text_frames.dialects import Dialect
from canfuse.logs.text_frames.layout import Layout
from canfuse.logs.text_frames.payload import (
    MIN_AGREEMENT,
    iter_payloads,
)
from canfuse.logs.text_frames.roles import assign_roles
from canfuse.logs.text_frames.tokens import iter_tokenizers, select_sample_lines


def infer_layout(
    lines: list[str], dialect: Dialect, stated_cells: Mapping[str, int]
) -> Layout | None:
    """Return the best supported layout, or None if `lines` are not CAN frames.

    `stated_cells` maps roles to cell indices, which replace the inferred ones.
    """
    sample = select_sample_lines(lines, dialect.ignored_pattern)
    stated_cells = {**dialect.columns, **stated_cells}
    candidates = []
    min_byte_count = 0.0
    for tokenizer in iter_tokenizers([line for _, line in sample]):
        if not (rows := tokenizer.split_rows(sample)):
            continue
        payloads = [
            payload
            for payload in iter_payloads(tokenizer, rows)
            if stated_cells.get("data", payload.start) == payload.start
        ]
        # A cell that lists hexadecimal bytes is the payload: free form must not divide it.
        for payload in payloads:
            if payload.cell_count == 1 and payload.is_hex and not payload.is_packed:
                min_byte_count = max(min_byte_count, MIN_AGREEMENT * len(payload.tokens))
        layouts = [
            layout
            for payload in payloads
            if (tokenizer.delimiter or len(payload.tokens) >= min_byte_count)
            and assign_roles(layout := Layout(payload, dialect, lines), stated_cells)
        ]
        if not layouts:
            continue
        best = max(layouts, key=_rank_layout)
        if "data" not in stated_cells and _is_length_ambiguous(best, layouts):
            best.ambiguities["data"] = [best.payload.start, best.payload.start - 1]
        if "time" in best.roles and ("length" in best.roles or best.header):
            return best
        candidates.append(best)
    # A delimited cell such as `t=820` or `[8]` is a column only in free form.
    return max(
        candidates,
        key=lambda layout: ("time" in layout.roles, not _has_labelled_cells(layout)),
        default=None,
    )


def _has_labelled_cells(layout: Layout) -> bool:
    """Return whether a column without a role mixes numbers and text."""
    return any(
        layout.get_kind(index) == "text"
        and re.search("[0-9]", "".join(layout.payload.columns[index]))
        for index in layout.list_free_columns()
    )


def _rank_layout(layout: Layout) -> tuple[bool, bool, int]:
    return layout.has_name(None, "data"), layout.has_exact_length, len(layout.payload.tokens)


def _is_length_ambiguous(best: Layout, layouts: list[Layout]) -> bool:
    """Return whether the length column may be a byte, as that of an unpadded ISO-TP frame is."""
    index = best.roles.get("length")
    if index is None or best.has_name(index, "length") or best.has_name(None, "data"):
        return False
    return (
        not best.dialect.title
        and best.payload.max_length < 8
        and any(
            layout.payload.start == index
            and not layout.payload.is_packed
            and len(layout.payload.tokens) > len(best.payload.tokens)
            for layout in layouts
        )
    )
