"""Loading pretrained vision models from the model hub or a local directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.storage.cache import get_file_signature


def get_model_signature(name: str) -> object:
    """Return the cache key of model `name`: a hub name, or the signatures of its local files."""
    if not (directory := Path(name)).is_dir():
        return name
    files = sorted(path for path in directory.iterdir() if path.is_file())
    return [(path.name, get_file_signature(path)) for path in files]


def load_pretrained(class_name: str, name: str, option: Option) -> tuple[Any, Any]:
    """Return the network of transformers' class `class_name` and its image processor.

    Only safetensors weights are read, and no code from the model's repository runs.

    Raises:
        InputError: `name` cannot be loaded, or lacks weights that `class_name` requires.
    """
    import transformers

    hint = t"Check the connection, or give {option} a directory that holds a copy of the model."
    try:
        with _suppress_loading_output():
            network, report = getattr(transformers, class_name).from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
    except Exception as error:  # The hub client, safetensors and transformers share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The model '{name}' cannot be loaded: {cause}", hint) from error
    if report["missing_keys"]:
        raise InputError(f"The model '{name}' lacks weights that {class_name} requires.", hint)
    return network.eval(), processor


@contextmanager
def _suppress_loading_output() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()
