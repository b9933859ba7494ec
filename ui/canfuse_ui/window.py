"""The main window: a navigation bar and its pages, which are created on first use."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, override

from PySide6.QtCore import QByteArray, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QApplication, QMainWindow, QStackedWidget, QWidget

from canfuse.progress import Progress
from canfuse.storage.home import MANIFEST_FILE, PathLike, resolve_drive_path
from canfuse_ui.common.empty_state import EmptyState
from canfuse_ui.common.jobs import JobStatusBar, JobThread, run_job, shut_down_jobs
from canfuse_ui.common.settings import THEME_KEY, get_settings
from canfuse_ui.common.theme import RESOURCE_DIRECTORY, apply_theme
from canfuse_ui.common.widgets import create_button
from canfuse_ui.drives.page import DrivesPage
from canfuse_ui.shell.menus import PAGE_ICONS, WindowMenus

if TYPE_CHECKING:
    from canfuse.playback.renderer import Playback
    from canfuse.search.matching import SearchMatch
    from canfuse.sync.report import SyncReport
    from canfuse_ui.record.page import RecordPage
    from canfuse_ui.review.page import ReviewPage
    from canfuse_ui.search.page import SearchPage
    from canfuse_ui.train.page import TrainPage

_PREROLL_S = 1.0
_LAYOUT_KEY = "review_layout"


def _preload_player(_: Progress) -> None:
    """Import the player's modules, which takes almost a second, while a drive is being selected."""
    for name in ("canfuse_ui.review.page", "canfuse.drive.decoding.store"):
        import_module(name)


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        apply_theme()
        super().__init__()
        self.settings = get_settings()
        self.drives = DrivesPage()
        self.search: SearchPage | None = None
        self.record: RecordPage | None = None
        self.review: ReviewPage | None = None
        self.train: TrainPage | None = None
        self.current_page = "Library"
        self._stack = QStackedWidget()
        self._stack.addWidget(self.drives)
        self._empty_review = EmptyState(
            "play-box-outline",
            "No drive is open",
            "Open a drive in the library, or drop its files on this window.",
            [
                create_button(
                    "Go to the library", lambda: self.show_page("Library"), is_primary=True
                )
            ],
        )
        self._stack.addWidget(self._empty_review)
        self.setCentralWidget(self._stack)
        self.status_bar = JobStatusBar(self)
        self.setStatusBar(self.status_bar)
        self.menus = WindowMenus(self)
        self.tabs = self.menus.navigation_bar
        self.addToolBar(Qt.ToolBarArea.LeftToolBarArea, self.tabs)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.setAcceptDrops(True)
        self.setWindowTitle("canfuse")
        self.setWindowIcon(QIcon(str(RESOURCE_DIRECTORY / "canfuse.svg")))
        screen_size = self.screen().availableSize()
        self.resize(min(screen_size.width() - 40, 1600), min(screen_size.height() - 40, 940))
        if isinstance(geometry := self.settings.value("geometry"), QByteArray):
            self.restoreGeometry(geometry)
        self.settings.changed.connect(self._on_setting_changed)
        QApplication.styleHints().colorSchemeChanged.connect(self._on_colour_scheme_changed)
        self.drives.drive_selected.connect(
            lambda directory, report: self.open_drive(directory, report=report)
        )
        self.drives.demo_created.connect(self.open_drive)
        self.drives.drive_moving.connect(self._on_drive_moving)
        self.drives.message_posted.connect(self.status_bar.showMessage)
        self.drives.library.entries_changed.connect(self._on_entries_changed)
        QTimer.singleShot(0, self.drives, self.drives.refresh_entries)
        QTimer.singleShot(0, self, lambda: JobThread(self, _preload_player).start())

    def show_page(self, title: str) -> None:
        """Show the page `title`, which is a key of `PAGE_ICONS`."""
        assert title in PAGE_ICONS
        self.current_page = title
        if self.review and title != "Review":
            self.review.session.clock.set_playing(False)
        page = self._get_page(title)
        if self._stack.indexOf(page) < 0:
            self._stack.addWidget(page)
        self._stack.setCurrentWidget(page)
        drive_name = self.review.session.drive.name if self.review and title == "Review" else ""
        self.status_bar.context_label.setText(drive_name)
        self.status_bar.clearMessage()
        self.menus.update_actions()
        if title == "Review" and self.review:
            self.review.player.setFocus()
        elif title == "Search" and self.search:
            self.search.expression.setFocus()
        if title in ("Library", "Search", "Train"):
            self.drives.library.refresh_entries()

    def open_drive(
        self,
        drive: PathLike,
        models: Sequence[PathLike] = (),
        *,
        time_s: float | None = None,
        end_s: float | None = None,
        report: SyncReport | None = None,
        autoplay: bool = True,
    ) -> None:
        """Open `drive` on the Review page with `models` drawn, at log time `time_s` if given.

        With `end_s`, the range from `time_s` to it is selected.
        """

        def load_playback(progress: Progress) -> Playback:
            _preload_player(progress)
            from canfuse.playback.renderer import open_playback

            return open_playback(drive, models, progress)

        def show_playback(playback: Playback) -> None:
            review = self._create_review(playback)
            review.show_required_panel(report)
            _seek_review(review, time_s, end_s, autoplay=autoplay)
            review.session.start_estimate()

        run_job(self, "Opening the drive", load_playback, show_playback)

    def reopen_last_drive(self) -> None:
        last_drive = str(self.settings.value("last_drive", ""))
        if last_drive and (Path(last_drive) / MANIFEST_FILE).exists():
            self.open_drive(last_drive, autoplay=False)

    @override
    def closeEvent(self, event: QCloseEvent) -> None:
        self._close_review()
        if self.record:
            self.record.stop()
        shut_down_jobs(self)
        self.settings.setValue("geometry", self.saveGeometry())
        self.settings.sync()

    @override
    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))
        self.drives.set_drop_highlight(is_active=event.isAccepted())

    @override
    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self.drives.set_drop_highlight(is_active=False)

    @override
    def dropEvent(self, event: QDropEvent) -> None:
        self.drives.set_drop_highlight(is_active=False)
        paths = [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]
        if len(paths) == 1 and (Path(paths[0]) / MANIFEST_FILE).is_file():
            self.open_drive(Path(paths[0]))
        elif paths:
            self.show_page("Library")
            self.drives.import_paths(paths)

    def _get_page(self, title: str) -> QWidget:
        match title:
            case "Search":
                if not self.search:
                    from canfuse_ui.search.page import SearchPage

                    self.search = SearchPage(self.drives.library)
                    self.search.play_requested.connect(self._play_match)
                    self.search.training_requested.connect(self._train_on_labels)
                return self.search
            case "Record":
                if not self.record:
                    from canfuse_ui.record.page import RecordPage

                    self.record = RecordPage(self.settings)
                    self.record.recorded.connect(self._on_recorded)
                return self.record
            case "Train":
                if not self.train:
                    from canfuse_ui.train.page import TrainPage

                    self.train = TrainPage()
                    self.train.models.frame_selected.connect(self._on_frame_selected)
                self.train.set_drives(self.drives.entries)
                return self.train
            case "Review":
                return self.review or self._empty_review
        return self.drives

    def _create_review(self, playback: Playback) -> ReviewPage:
        from canfuse_ui.review.page import ReviewPage

        self._close_review()
        self.review = review = ReviewPage(playback)
        review.resize(self._stack.size())  # The docks would shrink to fit a smaller page.
        review.restore_layout(self.settings.get_value(_LAYOUT_KEY, ""))
        if len(playback.frames) and isinstance(state := self.settings.value("player"), QByteArray):
            review.player.restoreState(state)
        review.session.drive_removed.connect(self._close_review, Qt.ConnectionType.QueuedConnection)
        review.session.undo_stack.indexChanged.connect(self.menus.update_actions)
        self.show_page("Review")
        self.setWindowTitle(f"{playback.drive.name} - canfuse")
        self.settings.setValue("last_drive", str(playback.drive.directory))
        return review

    def _close_review(self) -> None:
        if not (review := self.review):
            return
        self.review = None
        if not review.is_layout_automatic:
            self.settings.set_value(_LAYOUT_KEY, review.save_layout())
        if len(review.session.playback.frames) and not review.player.plot_stack.isHidden():
            self.settings.setValue("player", review.player.saveState())
        review.stop()
        review.deleteLater()
        self.setWindowTitle("canfuse")
        if self.current_page == "Review":
            self.show_page("Review")
        self._stack.removeWidget(review)

    def _play_match(self, match: SearchMatch) -> None:
        from canfuse.search.actions import DEFAULT_MARGIN_S

        start_s, end_s = match.start_s - DEFAULT_MARGIN_S, match.end_s + DEFAULT_MARGIN_S
        if self.review and self.review.session.drive.directory == resolve_drive_path(match.drive):
            self.show_page("Review")
            _seek_review(self.review, start_s, end_s, autoplay=True)
        else:
            self.open_drive(match.drive, time_s=start_s, end_s=end_s)

    def _train_on_labels(self, directories: list[Path], tag: str) -> None:
        self.show_page("Train")
        assert self.train
        self.train.select_training_data(directories, tag)

    def _on_drive_moving(self, directory: Path) -> None:
        if self.review and self.review.session.drive.directory.resolve() == directory.resolve():
            self._close_review()

    def _on_setting_changed(self, key: str) -> None:
        if key == THEME_KEY:
            apply_theme()
        self.menus.update_actions()

    def _on_colour_scheme_changed(self) -> None:
        apply_theme()

    def _on_entries_changed(self) -> None:
        if self.train:
            self.train.set_drives(self.drives.entries)

    def _on_recorded(self, directory: Path) -> None:
        self.show_page("Library")
        self.drives.update_import(directory)

    def _on_frame_selected(self, drive: Path, model: Path, time_s: float) -> None:
        self.open_drive(drive, [model], time_s=time_s - _PREROLL_S)


def _seek_review(
    review: ReviewPage, time_s: float | None, end_s: float | None, *, autoplay: bool
) -> None:
    clock = review.session.clock
    if time_s is not None:
        clock.seek(time_s)
    if end_s is not None:
        clock.select_range(start_s=clock.time_s, end_s=min(end_s, clock.span_s[1]))
    clock.set_playing(autoplay)
