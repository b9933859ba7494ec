"""Selection of the models that are drawn on the video."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QFileDialog, QWidget

from canfuse.storage.home import PathLike
from canfuse_ui.common.widgets import (
    CheckableList,
    call_with_error_dialog,
    create_button,
    create_column,
    create_hint,
    make_shrinkable,
)
from canfuse_ui.review.session import ReviewSession

if TYPE_CHECKING:
    from canfuse.ml.registry import AnyModel


class ModelsPanel(QWidget):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._model_directories: dict[str, Path] = {}
        self.models = CheckableList()
        self.models.empty_text = "No models yet. Create one on the Train page."
        self.saliency = QCheckBox("Saliency map of the first model")
        self.saliency.setToolTip("Highlights the pixels to which the prediction is most sensitive")
        self.saliency.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        hint = create_hint("Check a model to draw its prediction beside the recorded value.")
        make_shrinkable(self.models)
        self.onnx_button = create_button("Add an ONNX file…", self._request_onnx_file, icon="plus")
        self.setLayout(create_column(hint, self.models, self.saliency, self.onnx_button))
        self.models.itemChanged.connect(
            lambda: call_with_error_dialog(self, self._on_models_checked)
        )
        self.saliency.toggled.connect(self._on_saliency_toggled)
        session.reloaded.connect(self.activate_panel)

    def activate_panel(self) -> None:
        from canfuse.library import list_drawable_models

        loaded_models = {name: model.directory for name, model in self._get_loaded_models().items()}
        self._model_directories = {
            directory.name: directory for directory in list_drawable_models()
        } | loaded_models
        self.models.set_items(self._model_directories, loaded_models)
        self.saliency.setEnabled(bool(loaded_models))

    def _get_loaded_models(self) -> dict[str, AnyModel]:
        playback = self._session.playback
        return dict(zip(playback.model_names, playback.models, strict=True))

    def _request_onnx_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Steering model", "", "ONNX (*.onnx)")[0]:
            models: list[PathLike | AnyModel] = [*self._session.playback.models, Path(path)]
            self._load_models(models)

    def _on_models_checked(self) -> None:
        loaded_models = self._get_loaded_models()
        models = [
            loaded_models.get(name) or self._model_directories[name]
            for name in self.models.get_checked_names()
        ]
        self._load_models(models)

    def _load_models(self, models: Sequence[PathLike | AnyModel]) -> None:
        job = self._session.update_drive("Loading the model", models=models)
        job.failed.connect(self.activate_panel)  # Unchecks the model that was not loaded.

    def _on_saliency_toggled(self, is_checked: bool) -> None:
        self._session.playback.shows_saliency = is_checked
        self._session.overlay_changed.emit()
