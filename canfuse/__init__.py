"""Line up CAN logs with dashcam video, train steering models and play drives back.

These names are the Python API, which docs/python.md describes. Each loads on first use, so that
importing canfuse costs nothing and reading a drive loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from canfuse.bus.specs import SignalSpec
    from canfuse.demo import demo_drive
    from canfuse.discovery.discover import (
        apply_discovery,
        discover_signals,
        write_discovered_profile,
    )
    from canfuse.drive.derived.formulas import add_formula, remove_formula
    from canfuse.drive.drive import Drive, open_drive
    from canfuse.drive.info import drive_info
    from canfuse.drive.scene import load_tracks
    from canfuse.drive.trim import trim_drive
    from canfuse.drive.video.camera_settings import (
        CameraInfo,
        get_camera,
        get_camera_info,
        set_camera,
    )
    from canfuse.errors import CancelledError, InputError
    from canfuse.estimation.estimate import estimate_drive
    from canfuse.exploration.drives import (
        apply_dbc_edits,
        explore_bus,
        find_changed_bits,
        list_messages,
    )
    from canfuse.export.formats import export_drive
    from canfuse.friction.drives import estimate_friction, fit_friction, remove_friction
    from canfuse.importing.importer import import_files
    from canfuse.importing.relink import relink_files
    from canfuse.labels.store import add_label, list_labels, remove_labels
    from canfuse.labels.suggestions import accept_labels, suggest_labels
    from canfuse.library import delete_drive, list_library, rename_drive
    from canfuse.ml.evaluate import evaluate
    from canfuse.ml.gpus import list_gpus
    from canfuse.ml.model import load_model
    from canfuse.ml.presets import preset_recipe
    from canfuse.ml.reports.leaderboard import Leaderboard
    from canfuse.ml.spec import NetworkOptions, Recipe
    from canfuse.ml.steering.compare import compare
    from canfuse.ml.steering.data.torch_dataset import Dataset
    from canfuse.ml.steering.evaluate import predict
    from canfuse.ml.steering.model import Model
    from canfuse.ml.steering.onnx import export_onnx
    from canfuse.ml.train import train
    from canfuse.ml.trajectory.evaluate import predict_path
    from canfuse.ml.trajectory.model import PathModel
    from canfuse.perception.drives import perceive_drive, remove_perception
    from canfuse.perception.states.traffic_lights import classify_traffic_light
    from canfuse.progress import Progress
    from canfuse.recording.devices import list_devices
    from canfuse.recording.remote import running_recordings, start_preview, start_recording
    from canfuse.recording.settings import RecordSettings
    from canfuse.search import export_matches, label_matches, search_drives
    from canfuse.signals.resample import resample
    from canfuse.signals.series import Signal
    from canfuse.simulation.scenario import Scenario
    from canfuse.simulation.simulate import simulate
    from canfuse.sync.align import nudge_clips, pin_clip, sync_drive
    from canfuse.video.camera import Camera

_MODULES = {
    "bus.specs": ("SignalSpec",),
    "demo": ("demo_drive",),
    "discovery.discover": ("apply_discovery", "discover_signals", "write_discovered_profile"),
    "drive.video.camera_settings": ("CameraInfo", "get_camera", "get_camera_info", "set_camera"),
    "drive.drive": ("Drive", "open_drive"),
    "drive.derived.formulas": ("add_formula", "remove_formula"),
    "drive.info": ("drive_info",),
    "drive.scene": ("load_tracks",),
    "drive.trim": ("trim_drive",),
    "errors": ("CancelledError", "InputError"),
    "estimation.estimate": ("estimate_drive",),
    "exploration.drives": ("apply_dbc_edits", "explore_bus", "find_changed_bits", "list_messages"),
    "export.formats": ("export_drive",),
    "friction.drives": ("estimate_friction", "fit_friction", "remove_friction"),
    "importing.importer": ("import_files",),
    "importing.relink": ("relink_files",),
    "labels.store": ("add_label", "list_labels", "remove_labels"),
    "labels.suggestions": ("accept_labels", "suggest_labels"),
    "library": ("delete_drive", "list_library", "rename_drive"),
    "ml.evaluate": ("evaluate",),
    "ml.gpus": ("list_gpus",),
    "ml.model": ("load_model",),
    "ml.presets": ("preset_recipe",),
    "ml.reports.leaderboard": ("Leaderboard",),
    "ml.spec": ("NetworkOptions", "Recipe"),
    "ml.steering.compare": ("compare",),
    "ml.steering.data.torch_dataset": ("Dataset",),
    "ml.steering.evaluate": ("predict",),
    "ml.steering.model": ("Model",),
    "ml.steering.onnx": ("export_onnx",),
    "ml.train": ("train",),
    "ml.trajectory.evaluate": ("predict_path",),
    "ml.trajectory.model": ("PathModel",),
    "perception.drives": ("perceive_drive", "remove_perception"),
    "perception.states.traffic_lights": ("classify_traffic_light",),
    "progress": ("Progress",),
    "recording.devices": ("list_devices",),
    "recording.remote": ("running_recordings", "start_preview", "start_recording"),
    "recording.settings": ("RecordSettings",),
    "search": ("export_matches", "label_matches", "search_drives"),
    "signals.resample": ("resample",),
    "signals.series": ("Signal",),
    "simulation.scenario": ("Scenario",),
    "simulation.simulate": ("simulate",),
    "sync.align": ("nudge_clips", "pin_clip", "sync_drive"),
    "video.camera": ("Camera",),
}
__all__ = [
    "Camera",
    "CameraInfo",
    "CancelledError",
    "Dataset",
    "Drive",
    "InputError",
    "Leaderboard",
    "Model",
    "NetworkOptions",
    "PathModel",
    "Progress",
    "Recipe",
    "RecordSettings",
    "Scenario",
    "Signal",
    "SignalSpec",
    "accept_labels",
    "add_formula",
    "add_label",
    "apply_dbc_edits",
    "apply_discovery",
    "classify_traffic_light",
    "compare",
    "delete_drive",
    "demo_drive",
    "discover_signals",
    "drive_info",
    "estimate_drive",
    "estimate_friction",
    "evaluate",
    "explore_bus",
    "export_drive",
    "export_matches",
    "export_onnx",
    "find_changed_bits",
    "fit_friction",
    "get_camera",
    "get_camera_info",
    "import_files",
    "label_matches",
    "list_devices",
    "list_gpus",
    "list_labels",
    "list_library",
    "list_messages",
    "load_model",
    "load_tracks",
    "nudge_clips",
    "open_drive",
    "perceive_drive",
    "pin_clip",
    "predict",
    "predict_path",
    "preset_recipe",
    "relink_files",
    "remove_formula",
    "remove_friction",
    "remove_labels",
    "remove_perception",
    "rename_drive",
    "resample",
    "running_recordings",
    "search_drives",
    "set_camera",
    "simulate",
    "start_preview",
    "start_recording",
    "suggest_labels",
    "sync_drive",
    "train",
    "trim_drive",
    "write_discovered_profile",
]


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"canfuse.{module}"), name)
    raise AttributeError(f"module 'canfuse' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
