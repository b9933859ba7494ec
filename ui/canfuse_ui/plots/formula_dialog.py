"""The dialog that defines or edits a formula."""

from typing import override

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QLineEdit, QWidget

from canfuse.drive.derived.formula_signals import resolve_input_names
from canfuse.drive.derived.formulas import add_formula
from canfuse.drive.manifest import Formula
from canfuse.errors import InputError, describe_error
from canfuse.progress import Progress
from canfuse.signals.expressions import FUNCTIONS, parse_expression
from canfuse_ui.common.jobs import JobThread, shut_down_jobs
from canfuse_ui.common.messages import format_message
from canfuse_ui.common.widgets import create_column, create_form, create_hint, create_label
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.plots.signal_picker import SignalPicker

_HELP_TEXT = (
    "Use + - * / ^, comparisons, and, or, not, and these functions: "
    f"{', '.join(sorted(FUNCTIONS))}. Signals are read in their stored units, such as m/s."
)


class FormulaDialog(QDialog):
    """Stays open with the error if the formula cannot be saved. A saved formula is plotted."""

    def __init__(self, parent: QWidget, model: PlotModel, formula: Formula | None = None) -> None:
        super().__init__(parent)
        self._model, self._is_editing = model, formula is not None
        formula = formula or Formula(name="", expression="")
        self.name = QLineEdit(formula.name, placeholderText="wheel_slip")
        self.name.setEnabled(not self._is_editing)
        self.expression = QLineEdit(formula.expression)
        self.expression.setPlaceholderText("wheel_speed_fl_mps - speed_mps")
        self.unit = QLineEdit(formula.unit, placeholderText="Optional, such as m/s")
        self.picker = SignalPicker()
        self.picker.set_signals(model.session.drive, "")
        self.picker.setCurrentIndex(-1)
        self.message = create_label(wrap=True, role="error")
        self.message.setMinimumHeight(3 * self.fontMetrics().height())
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.save_button = buttons.addButton("Save", QDialogButtonBox.ButtonRole.AcceptRole)
        self.save_button.setProperty("primary", True)
        form = create_form(
            ("Name", self.name),
            ("Formula", self.expression),
            ("Insert a signal", self.picker),
            ("Unit", self.unit),
        )
        self.setLayout(create_column(form, create_hint(_HELP_TEXT), self.message, buttons))
        self.setWindowTitle("Formula")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(540)
        buttons.accepted.connect(self._save_formula)
        buttons.rejected.connect(self.reject)
        self.picker.activated.connect(self._insert_signal)
        self.name.textChanged.connect(self._validate_expression)
        self.expression.textChanged.connect(self._validate_expression)
        self._validate_expression()

    @override
    def done(self, result: int) -> None:
        shut_down_jobs(self)
        super().done(result)

    def _insert_signal(self) -> None:
        name = self.picker.get_name()
        is_plain = all(part.isidentifier() for part in name.split("."))
        self.expression.insert(name if is_plain else f"`{name}`")
        self.picker.setCurrentIndex(-1)
        self.expression.setFocus()

    def _validate_expression(self) -> None:
        text, message = self.expression.text().strip(), ""
        try:
            if text:
                resolve_input_names(parse_expression(text), self._model.session.drive.catalog)
        except InputError as error:
            message = describe_error(error)
        self.message.setText(format_message(message))
        self.save_button.setEnabled(bool(text and self.name.text().strip() and not message))

    def _save_formula(self) -> None:
        session, overwrite = self._model.session, self._is_editing
        drive = session.drive
        name, expression, unit = (item.text() for item in (self.name, self.expression, self.unit))
        if not overwrite and name.strip() in drive.signal_names:
            self._show_failure(f"The drive already has a signal '{name.strip()}'.")
            return

        def store_formula(_: Progress) -> None:
            with session.edit_recorder.record_edit():
                add_formula(drive, name, expression, unit, overwrite=overwrite)

        session.save_camera()  # A pending slider edit is an earlier undo step.
        self.setEnabled(False)
        job = JobThread(self, store_formula)
        job.succeeded.connect(self._on_saved)
        job.failed.connect(self._show_failure)
        job.start()

    def _show_failure(self, message: str) -> None:
        self.setEnabled(True)
        self.message.setText(format_message(message))

    def _on_saved(self) -> None:
        model, name = self._model, self.name.text().strip()

        def plot_formula(_: object) -> None:
            if name not in model.plotted_names:
                model.add_signals([name])

        if not model.session.is_stopped:
            model.session.update_drive("Computing the formula", on_success=plot_formula)
        self.accept()
