"""A drive's trim: the interval and signals to use. Raw files are unchanged, so it is reversible."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from canfuse.arguments import to_list
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.manifest import Manifest, Trim
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.storage.home import PathLike


def trim_drive(
    drive: PathLike | Drive,
    *,
    start_s: float | None = None,
    end_s: float | None = None,
    signals: Sequence[str] | None = None,
    reset: bool = False,
) -> Drive:
    """Restrict exports and training to an interval and a set of signals.

    Args:
        drive: The drive, its directory or its name.
        start_s: Start of the interval, in log time. None keeps the stored value.
        end_s: End of the interval, in log time. None keeps the stored value.
        signals: The signals to select. None keeps the stored selection.
        reset: Clear the stored trim before applying the other arguments.

    Returns:
        The reopened drive.

    Raises:
        InputError: The interval is empty or outside the drive, or a signal is unknown.
    """
    drive = open_drive(drive)
    names = None if signals is None else resolve_signals(drive, signals)

    def apply_trim(manifest: Manifest) -> Manifest:
        previous = Trim() if reset else manifest.trim
        trim = Trim(
            start_s=previous.start_s if start_s is None else start_s,
            end_s=previous.end_s if end_s is None else end_s,
            signals=previous.signals if names is None else names,
        )
        validate_range(drive, trim.start_s, trim.end_s)
        return replace(manifest, trim=trim)

    return drive.update_manifest(apply_trim)


def resolve_signals(drive: Drive, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(drive.catalog.resolve_name, to_list(names))))


def resolve_range_s(
    drive: Drive, start_s: float | None, end_s: float | None
) -> tuple[float, float]:
    """Return the requested interval, with the trim's bound in place of each None."""
    trim_start_s, trim_end_s = drive.trim_range_s
    range_s = (trim_start_s if start_s is None else start_s, trim_end_s if end_s is None else end_s)
    if (start_s is None) != (end_s is None) and range_s[0] >= range_s[1]:
        trim_summary = drive.manifest.trim.format_summary(drive.span_s[0])
        missing_option = Option("start" if start_s is None else "end")
        raise InputError(
            f"The range lies outside the trim of {drive.name} ({trim_summary}), which "
            "supplies the other end.",
            t"Give {missing_option} too, or run {Command('trim')} with {Option('reset')}.",
        )
    validate_range(drive, *range_s)
    return range_s


def describe_applied_trim(
    drive: Drive, start_s: float | None, end_s: float | None, *, uses_signals: bool
) -> str | None:
    """Return a sentence on the trim's settings that the arguments do not override, or None."""
    trim = drive.manifest.trim
    applied = Trim(
        start_s=trim.start_s if start_s is None else None,
        end_s=trim.end_s if end_s is None else None,
        signals=trim.signals if uses_signals else (),
    )
    bounds_s = {"from": applied.start_s, "up to": applied.end_s}
    settings = [
        f"{word} {time_s - drive.span_s[0]:+.3f} s"
        for word, time_s in bounds_s.items()
        if time_s is not None
    ]
    settings += [f"only {', '.join(applied.signals)}"] if applied.signals else []
    if not settings:
        return None
    return Message(
        t"The drive's trim applied: {', '.join(settings)}. {Command('trim')} with "
        t"{Option('reset')} undoes it."
    )


def validate_range(drive: Drive, start_s: float | None, end_s: float | None) -> None:
    start_s = -math.inf if start_s is None else start_s
    end_s = math.inf if end_s is None else end_s
    first_s, last_s = drive.span_s
    if not (start_s < end_s and start_s <= last_s and end_s >= first_s):
        raise InputError(
            f"{drive.name} has nothing from {start_s:.3f} to {end_s:.3f} s. Its log time runs "
            f"from {first_s:.3f} to {last_s:.3f} s. Write +10 for 10 s after its start."
        )
