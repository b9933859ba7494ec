"""Progress reporting and cooperative cancellation for long jobs."""

import threading
from collections.abc import Callable

from canfuse.errors import CancelledError
from canfuse.hints import Message


class Progress:
    """Progress reporter and cancellation token, passed as `progress` to long operations.

    Args:
        on_change: Called as `on_change(title, done, total)` on the job's thread, with the current
            stage's title and its completed and total amounts of work.
    """

    def __init__(self, on_change: Callable[[str, float, float], None] | None = None) -> None:
        self._on_change = on_change
        self._cancelled = threading.Event()
        self._title = ""
        self._step_prefix = ""
        self._done = 0.0
        self._total = 0.0

    def start_step(self, number: int, count: int, title: str) -> None:
        """Begin step `number` (from 1) of `count`. Its titles get a prefix such as "2 of 4: ".

        Raises:
            CancelledError: `cancel` has been called.
        """
        self._step_prefix = f"{number} of {count}: "
        self.start_stage(title, 1)

    def start_stage(self, title: str, total: float) -> None:
        """Begin the stage `title`, with `total` units of work and none done.

        Raises:
            CancelledError: `cancel` has been called.
        """
        self._title, self._done, self._total = title, 0.0, total
        self.add_progress(0)

    def add_progress(self, amount: float = 1, *, title: str | None = None) -> None:
        """Add `amount` units of completed work, and replace the stage's `title` if given.

        Raises:
            CancelledError: `cancel` has been called.
        """
        self.raise_if_cancelled()
        self._done += amount
        self._title = title or self._title
        if self._on_change:
            title = Message(self._step_prefix, self._title) if self._step_prefix else self._title
            self._on_change(title, min(self._done, self._total), self._total)

    def set_state(self, title: str, done: float, total: float) -> None:
        """Set the stage's `title`, `done` and `total`, as reported by a job in another process.

        Raises:
            CancelledError: `cancel` has been called.
        """
        self._title, self._done, self._total = title, done, total
        self.add_progress(0)

    def raise_if_cancelled(self) -> None:
        """Raise CancelledError if `cancel` has been called."""
        if self._cancelled.is_set():
            raise CancelledError

    def cancel(self) -> None:
        """Request cancellation from any thread. The job raises at its next progress report."""
        self._cancelled.set()
