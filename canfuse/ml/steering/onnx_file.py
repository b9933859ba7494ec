"""Reading the inputs, outputs and metadata of an ONNX steering model. No torch is loaded."""

from pathlib import Path
from typing import Any

import msgspec

from canfuse.errors import InputError
from canfuse.ml.reports.scores import Evaluation, Score
from canfuse.ml.spec import ONNX, SPEED, Crop, NetworkSpec, Recipe
from canfuse.ml.steering.metadata import FrameSplitRecord, SteeringMetadata
from canfuse.ml.training.split import Intervals

SPEC_PROPERTY, TRAINED_ON_PROPERTY = "canfuse", "canfuse_trained_on"
NUMPY_TYPES = {"tensor(uint8)": "uint8", "tensor(float)": "float32", "tensor(double)": "float64"}
_INPUT_RANKS = {"frames": 4, "time_s": 1, "signals": 2}
_DEFAULT_SIZE = (640, 360)
_HINT = "docs/own-models.md lists the inputs, outputs and metadata."


def open_session(path: Path) -> Any:
    """Return an ONNX Runtime session of `path`. Raise InputError if it is no ONNX model."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised too.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch runs too.
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise InputError(f"{path} is missing, damaged or not an ONNX model: {error}") from error


def read_onnx_metadata(path: Path) -> SteeringMetadata:
    """Return the metadata of the ONNX file `path`, which has no history or scores."""
    session = open_session(path)
    properties = session.get_modelmeta().custom_metadata_map
    try:
        fields = msgspec.json.decode(properties.get(SPEC_PROPERTY, "{}"), type=dict[str, Any])
        trained_on = msgspec.json.decode(properties.get(TRAINED_ON_PROPERTY, "{}"), type=Intervals)
        spec = _build_spec(path, session, fields)
    except msgspec.MsgspecError as error:
        raise InputError(f"The canfuse metadata of {path} is invalid: {error}.", _HINT) from error
    return SteeringMetadata(
        network=spec,
        recipe=Recipe(),
        split=FrameSplitRecord("unknown", [], 0, trained_on, frame_rate_hz=1 / spec.step_s),
        history=[],
        scores=Evaluation(0, Score(0.0, 0.0, None), {}),
        worst=[],
        device="cpu",
    )


def _build_spec(path: Path, session: Any, fields: dict[str, Any]) -> NetworkSpec:
    shapes = {argument.name: argument.shape for argument in session.get_inputs()}
    for argument in session.get_inputs():
        is_known = _INPUT_RANKS.get(argument.name) == len(argument.shape)
        if not (is_known and argument.type in NUMPY_TYPES):
            raise InputError(
                f"{path} has the input '{argument.name}', a {argument.type} shaped "
                f"{argument.shape}. Only frames (frames, height, width, 3), time_s (frames) and "
                "signals (frames, signals) can be supplied.",
                _HINT,
            )
    if "frames" not in shapes:
        raise InputError(f"{path} has no input 'frames'.", _HINT)
    frame_count, height, width, channel_count = shapes["frames"]
    size = _DEFAULT_SIZE
    if isinstance(width, int) and isinstance(height, int):
        size = (min(max(width, 32), 1024), min(max(height, 32), 1024))
    elif "crop" in fields:  # At this size, the file's own resizing is the identity.
        crop = msgspec.convert(fields["crop"], Crop)
        size = (crop.width, crop.rows[0])
    outputs = {argument.name: argument.shape for argument in session.get_outputs()}
    overrides = {
        "arch": ONNX,
        "backbone": ONNX,
        "crop": vars(Crop(*size, 0, 1)),
        "frames": frame_count if isinstance(frame_count, int) else fields.get("frames", 1),
        "predicts_speed": SPEED in outputs and fields.get("target") != SPEED,
        "depth": channel_count == 4,
        "frozen": False,
    }
    spec = msgspec.convert(fields | overrides, NetworkSpec)
    if spec.target not in outputs:
        raise InputError(f"{path} has no output '{spec.target}'.", _HINT)
    signal_count = shapes.get("signals", (0, len(spec.inputs)))[1]
    if isinstance(signal_count, int) and signal_count != len(spec.inputs):
        raise InputError(
            f"{path} takes {signal_count} signals, but its metadata names {len(spec.inputs)}.",
            _HINT,
        )
    return spec
