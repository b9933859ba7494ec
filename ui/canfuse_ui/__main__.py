"""`python -m canfuse_ui [DRIVE [MODEL...]]` opens the window."""

import os
import signal
import sys

from PySide6.QtWidgets import QApplication

from canfuse.recording.diagnostics import VERBOSE_VARIABLE, enable_verbose_logging
from canfuse_ui.window import MainWindow


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Qt's loop would swallow Ctrl-C.
    if os.environ.get(VERBOSE_VARIABLE):
        enable_verbose_logging()
    app = QApplication(sys.argv[:1])
    app.setOrganizationName("canfuse")
    app.setApplicationName("canfuse")
    app.setDesktopFileName("canfuse")
    window = MainWindow()
    window.show()
    if len(sys.argv) > 1:
        window.open_drive(sys.argv[1], sys.argv[2:])
    else:
        window.reopen_last_drive()
    return app.exec()


if __name__ == "__main__":
    sys.exit(main())
