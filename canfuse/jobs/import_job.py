"""An import, a sync and the estimate that follows it, each in a subprocess."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import canfuse
from canfuse.errors import InputError
from canfuse.hints import Message
from canfuse.jobs.functions import ImportArguments, import_files
from canfuse.jobs.runner import run_in_subprocess
from canfuse.progress import Progress

if TYPE_CHECKING:
    from canfuse.sync.report import SyncReport


@dataclass(frozen=True)
class ImportJobResult:
    warnings: list[str]  # Of this job. The drive's own warnings are in its catalog.
    sync_report: SyncReport | None  # None without clips, or if the sync failed.
    has_warnings: bool  # Of this job or of the drive.


def import_and_sync(
    directory: Path, paths: Sequence[str], progress: Progress, **arguments: Unpack[ImportArguments]
) -> ImportJobResult:
    """Import `paths` into the drive at `directory`, then align its clips.

    An InputError from the sync becomes a warning, because the import has already succeeded.
    """
    progress.start_step(1, 3, "Importing")
    warnings = run_in_subprocess(import_files, directory, paths, progress=progress, **arguments)
    drive, sync_report = canfuse.open_drive(directory), None
    if drive.clips:
        try:
            sync_report = sync_and_estimate(directory, progress, first_step=2)
        except InputError as error:
            warnings.append(Message(t"Sync failed. {error}"))
    return ImportJobResult(warnings, sync_report, bool(warnings or drive.catalog.warnings))


def sync_and_estimate(
    directory: Path, progress: Progress, *, forget_manual: bool = False, first_step: int = 1
) -> SyncReport:
    """Align the clips of the drive at `directory`, then calibrate and add its missing signals."""
    progress.start_step(first_step, first_step + 1, "Aligning the video")
    report = run_in_subprocess(
        canfuse.sync_drive, directory, forget_manual=forget_manual, progress=progress
    )
    progress.start_step(first_step + 1, first_step + 1, "Calibrating the camera")
    estimate_if_needed(directory, progress)
    return report


def estimate_if_needed(directory: Path, progress: Progress) -> None:
    """Calibrate the drive at `directory` and add its missing signals, unless that is done."""
    from canfuse.estimation.estimate import is_estimate_needed

    if is_estimate_needed(canfuse.open_drive(directory)):
        run_in_subprocess(_update_estimates, directory, progress=progress)


def _update_estimates(directory: Path, *, progress: Progress) -> None:
    """Call `update_estimates`, whose `Drive` cannot be returned from a subprocess."""
    from canfuse.estimation.estimate import update_estimates

    update_estimates(canfuse.open_drive(directory), progress)
