"""The signals that models add to an export."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from canfuse.drive.drive import Drive
from canfuse.ml.model import load_model
from canfuse.ml.registry import AnyModel
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.storage.home import PathLike

_MARGIN_S = 1.0  # For interpolation at the ends of the range.


def load_models(models: Sequence[PathLike | AnyModel]) -> list[AnyModel]:
    """Return each distinct model once, in order."""
    return list({model.directory: model for model in map(load_model, models)}.values())


def predict_signals(
    models: Sequence[AnyModel], drive: Drive, range_s: tuple[float, float], progress: Progress
) -> dict[str, Signal]:
    """Return the predictions by name. A name that several models share gets `:MODEL` appended."""
    range_s = range_s[0] - _MARGIN_S, range_s[1] + _MARGIN_S
    model_name_counts = Counter(model.name for model in models)
    predictions: list[tuple[str, str, Signal]] = []
    for index, model in enumerate(models, 1):
        suffix = model.name if model_name_counts[model.name] == 1 else f"{model.name}-{index}"
        signals = model.kind.predict_signals(model, drive, *range_s, progress)
        predictions += [(name, suffix, signal) for name, signal in signals.items()]
    name_counts = Counter(name for name, _, _ in predictions)
    renamed = (
        replace(signal, name=name if name_counts[name] == 1 else f"{name}:{suffix}")
        for name, suffix, signal in predictions
    )
    return {signal.name: signal for signal in renamed}
