"""The `label` command."""

import math
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.terminal import DriveArgument, JsonFlag, TimeOption
from canfuse.errors import InputError

if TYPE_CHECKING:
    from canfuse.drive.drive import Drive
    from canfuse.labels.store import Label


class LabelAction(StrEnum):
    ADD = "add"
    REMOVE = "remove"
    LIST = "list"
    SUGGEST = "suggest"
    ACCEPT = "accept"


def run_label_command(
    drive: DriveArgument,
    action: Annotated[LabelAction, typer.Argument(case_sensitive=False)] = LabelAction.LIST,
    words: Annotated[list[str] | None, typer.Argument(metavar="TAG|ID")] = None,
    start: TimeOption = None,
    end: TimeOption = None,
    note: Annotated[str | None, typer.Option(help="A note for the new label.")] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", help="A tag, even if it is a number. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Tag intervals of a drive. Training skips those with the tag `exclude`.

    \b
    add TAG --start S --end S [--note TEXT]
    remove ID|TAG...
    list [ID|TAG...]
    suggest [TAG...]    list labels suggested from the signals
    accept [TAG...]     store those suggestions
    """
    from canfuse.drive.drive import open_drive
    from canfuse.labels.selection import select_labels
    from canfuse.labels.store import EXCLUDE_TAG, add_label, list_labels, remove_labels
    from canfuse.labels.suggestions import (
        DIRECTIONAL_TAGS,
        SUGGESTED_TAGS,
        accept_labels,
        suggest_labels,
    )

    words, tags = words or [], tags or []
    add_options = {"--start": start, "--end": end, "--note": note}
    provided = [name for name, value in add_options.items() if value is not None]
    if provided and action is not LabelAction.ADD:
        raise InputError(
            f"{' and '.join(provided)} can be used only with `add`, not with `{action}`."
        )
    with terminal.show_progress_bar() as progress:
        opened_drive = open_drive(drive, progress)
    # A query for a built-in tag may be empty; any other selector must match a label.
    builtin_tags = (*SUGGESTED_TAGS, *DIRECTIONAL_TAGS, "marker", EXCLUDE_TAG)
    is_query = action in (LabelAction.LIST, LabelAction.SUGGEST)
    selected = []
    if action is LabelAction.ADD:
        start_s, end_s = (
            terminal.parse_log_time_s(opened_drive, start),
            terminal.parse_log_time_s(opened_drive, end),
        )
        if start_s is None or end_s is None or bool(words) + len(tags) != 1:
            raise InputError("A label needs one tag and both ends: add TAG --start S --end S")
        add_label(opened_drive, " ".join(words or tags), start_s, end_s, note or "")
    else:
        if action is LabelAction.REMOVE and not (words or tags):
            raise InputError(
                "`remove` needs an id or a tag. `canfuse label DRIVE list` shows them."
            )
        is_suggestion = action in (LabelAction.SUGGEST, LabelAction.ACCEPT)
        selected = select_labels(
            suggest_labels(opened_drive) if is_suggestion else list_labels(opened_drive),
            words,
            tags,
            builtin_tags=builtin_tags,
            allow_empty_builtin=is_query,
            is_suggestion=is_suggestion,
        )
    if action is LabelAction.REMOVE:
        remove_labels(opened_drive, [selected_label.id for selected_label in selected])
    elif action is LabelAction.ACCEPT:
        accept_labels(opened_drive, selected)
    displayed = selected if is_query else list_labels(opened_drive)
    if as_json:
        terminal.print_json({"labels": displayed})
    else:
        _print_labels(opened_drive, displayed)


def _print_labels(drive: Drive, labels: list[Label]) -> None:
    def format_relative_time(time_s: float) -> str:
        return "not aligned" if math.isnan(time_s) else f"{time_s - drive.span_s[0]:+.2f}"

    rows = [
        (
            str(label.id or ""),
            label.tag,
            label.note[:60],
            format_relative_time(label.start_s),
            format_relative_time(label.end_s),
        )
        for label in labels
    ]
    if rows:
        terminal.print_table(("Id", "Tag", "Note", "Start", "End"), rows, text_columns=3)
    else:
        terminal.print_line("No labels.")
