"""The form that edits one signal of a message."""

from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QSpinBox, QWidget

from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.exploration.bits import set_byte_order
from canfuse.exploration.fields import (
    format_value_names,
    parse_multiplexer_values,
    parse_number,
    parse_value_names,
)
from canfuse_ui.common.widgets import create_form, create_row, wrap_in_widget

_BYTE_ORDERS = {"Big-endian": "big_endian", "Little-endian": "little_endian"}
_FIELD_WIDTH = 56


class SignalForm(QWidget):
    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._signal = SignalSpec("", 0, 1)
        self._multiplexer_name = ""
        self._is_loading = False
        self.name, self.unit, self.comment = QLineEdit(), QLineEdit(), QLineEdit()
        self.scale, self.offset = QLineEdit(), QLineEdit()
        self.scale.setToolTip("Value = raw number * scale + offset. A fraction such as 1/128 works")
        self.value_names = QLineEdit(placeholderText="0=Off; 1=On")
        self.pages = QLineEdit(placeholderText="Always")
        self.pages.setToolTip("The values of the multiplexer at which a frame carries this signal")
        self.start_bit = QSpinBox(minimum=0, maximum=511)
        self.length = QSpinBox(minimum=1, maximum=64)
        for spin_box in (self.start_bit, self.length):
            spin_box.setKeyboardTracking(False)
        self.is_signed, self.is_multiplexer = QCheckBox("Signed"), QCheckBox("Multiplexer")
        self.is_multiplexer.setToolTip("This signal selects which other signals a frame carries")
        self.byte_order = QComboBox()
        for title, value in _BYTE_ORDERS.items():
            self.byte_order.addItem(title, value)
        self.name_row = create_row(self.name)
        self._form = create_form(
            ("Name", wrap_in_widget(self.name_row)),
            ("Start, bits", wrap_in_widget(create_row(self.start_bit, self.length))),
            ("Byte order", self.byte_order),
            ("", wrap_in_widget(create_row(self.is_signed, self.is_multiplexer))),
            ("Scale, offset", wrap_in_widget(create_row(self.scale, self.offset))),
            ("Unit", self.unit),
            ("Value names", self.value_names),
            ("Present at", self.pages),
            ("Comment", self.comment),
        )
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.setVerticalSpacing(4)
        self._form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.setLayout(self._form)
        for field in self._format_texts():
            field.setMinimumWidth(_FIELD_WIDTH)
            field.editingFinished.connect(self._on_field_changed)
        for changed in (
            *(self.start_bit.valueChanged, self.length.valueChanged),
            *(self.is_signed.toggled, self.is_multiplexer.toggled),
            self.byte_order.currentIndexChanged,
        ):
            changed.connect(self._on_field_changed)

    def show_signal(self, message: MessageSpec, signal: SignalSpec) -> None:
        names = (
            item.name for item in message.signals if item.is_multiplexer and item is not signal
        )
        self._signal, self._multiplexer_name = signal, signal.multiplexer_name or next(names, "")
        self._is_loading = True
        for field, text in self._format_texts().items():
            field.setText(text)
            field.setCursorPosition(0)
        self.start_bit.setValue(signal.start_bit)
        self.length.setValue(signal.length)
        self.is_signed.setChecked(signal.is_signed)
        self.is_multiplexer.setChecked(signal.is_multiplexer)
        self.byte_order.setCurrentIndex(self.byte_order.findData(signal.byte_order))
        self._form.setRowVisible(self.pages, bool(self._multiplexer_name))
        self._is_loading = False

    def get_signal(self) -> SignalSpec:
        """Return the signal as typed. Raise InputError for a field that cannot be parsed."""
        texts = self._format_texts()
        # A field's text may not round-trip, as with a comment of several lines.
        changed = {field: field.text() for field, text in texts.items() if field.text() != text}
        signal = replace(
            self._signal,
            name=changed.get(self.name, self._signal.name).strip().replace(" ", "_"),
            start_bit=self.start_bit.value(),
            length=self.length.value(),
            is_signed=self.is_signed.isChecked(),
            is_multiplexer=self.is_multiplexer.isChecked(),
            scale=parse_number(self.scale.text(), "scale"),
            offset=parse_number(self.offset.text() or "0", "offset"),
            unit=changed.get(self.unit, self._signal.unit),
            comment=changed.get(self.comment, self._signal.comment),
        )
        if self.value_names in changed:
            signal = replace(signal, value_names=parse_value_names(changed[self.value_names]))
        if self.pages in changed:
            values = parse_multiplexer_values(changed[self.pages])
            name = self._multiplexer_name if values else ""
            signal = replace(signal, multiplexer_name=name, multiplexer_values=values)
        return set_byte_order(signal, self.byte_order.currentData())

    def _format_texts(self) -> dict[QLineEdit, str]:
        signal = self._signal
        return {
            self.name: signal.name,
            self.scale: repr(float(signal.scale)).removesuffix(".0"),
            self.offset: repr(float(signal.offset)).removesuffix(".0"),
            self.unit: signal.unit,
            self.value_names: " ".join(format_value_names(signal.value_names).split()),
            self.pages: ", ".join(map(str, signal.multiplexer_values)),
            self.comment: " ".join(signal.comment.split()),
        }

    def _on_field_changed(self) -> None:
        if not self._is_loading:
            self.edited.emit()
