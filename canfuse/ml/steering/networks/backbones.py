"""Image backbones: (batch, height, width, 3 or 4 with depth) to (batch, feature_count)."""

from pathlib import Path
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.presets import ARCHITECTURES, NETWORK_NAMES, TIMM_NAMES
from canfuse.ml.spec import CUSTOM, ONNX, NetworkSpec

_RGB_TO_YUV = ((0.299, 0.587, 0.114), (-0.147, -0.289, 0.436), (0.615, -0.515, -0.100))
_HUB_FILE = "model.safetensors"
_PATCH_ROWS_PX = 112  # The rows above are sky, and serve only the optical flow.
_PATCH_BLOCK_FRACTION = 2 / 3  # Later blocks are more semantic, and locate the road no better.


def is_timm(spec: NetworkSpec) -> bool:
    """Return whether the backbone is a timm model. Raise InputError for an unknown name."""
    if not spec.can_be_pretrained and spec.arch in (*ARCHITECTURES, CUSTOM, ONNX):
        return False
    import timm  # Imported lazily: it takes a second, and the built-in networks do not need it.

    # timm would download a third-party model for a name such as "hf-hub:user/model".
    if ":" in spec.backbone or not timm.is_model(_get_timm_name(spec)):
        raise InputError(
            f"There is no network '{spec.backbone}'. "
            f"Choose {', '.join(NETWORK_NAMES)} or a timm name."
        )
    return True


def find_pretrained_weights(spec: NetworkSpec, local_path: Path | None) -> Path | None:
    """Return the backbone's weights file from `local_path` or the Hugging Face Hub.

    Return None if none is published. Only safetensors is accepted: timm's own loader would fall
    back to pickle.
    """
    name = _get_timm_name(spec)
    if local_path:
        candidates = (
            local_path,
            local_path / f"{name}.safetensors",
            local_path / name / _HUB_FILE,
            local_path / _HUB_FILE,
        )
        for path in candidates:
            if path.suffix == ".safetensors" and path.is_file():
                return path
        raise InputError(f"{local_path} has no {name}.safetensors or {_HUB_FILE}.")
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if not (repository := vars(timm.get_pretrained_cfg(name))["hf_hub_id"]):
        return None
    if isinstance(cached_path := try_to_load_from_cache(repository, _HUB_FILE), str):
        return Path(cached_path)  # Without a request, which could stall offline.
    try:
        return Path(hf_hub_download(repository, _HUB_FILE))
    except (OSError, RuntimeError, OverflowError) as error:
        raise InputError(
            f"The weights of {name} could not be fetched from huggingface.co/{repository} "
            f"({type(error).__name__}).",
            hint=t"Specify a directory with {Option('weights')}, or use {Option('no-pretrained')}.",
        ) from error


def _get_timm_name(spec: NetworkSpec) -> str:
    return TIMM_NAMES.get(spec.backbone, spec.backbone)


def _create_timm_model(spec: NetworkSpec, weights: Path | None, **options: Any) -> nn.Module:
    import timm
    from safetensors import SafetensorError

    name = _get_timm_name(spec)
    try:
        return timm.create_model(
            name,
            pretrained=weights is not None,
            pretrained_cfg_overlay={"file": str(weights), "custom_load": False},
            num_classes=0,
            **options,
        )
    except (RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{weights} is damaged, or does not hold the weights of {name}."
            if weights
            else f"timm cannot build {name} ({error})."
        ) from error


class Dave2(nn.Module):
    """The convolutions of NVIDIA's DAVE-2 (arXiv 1604.07316), on 66 by 200 pixels of YUV."""

    feature_count = 64 * 1 * 18
    to_yuv: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("to_yuv", torch.tensor(_RGB_TO_YUV).T.contiguous(), persistent=False)
        # (in_channels, out_channels, kernel_size, stride)
        configs = ((3, 24, 5, 2), (24, 36, 5, 2), (36, 48, 5, 2), (48, 64, 3, 1), (64, 64, 3, 1))
        self.layers = nn.Sequential(
            *(layer for config in configs for layer in (nn.Conv2d(*config), nn.ReLU(inplace=True)))
        )

    @override
    def forward(self, rgb: Tensor) -> Tensor:
        yuv = rgb.float() @ self.to_yuv
        # Per-image standardization makes the input invariant to exposure.
        subsampled = yuv[:, ::3, ::3]
        std = subsampled[..., :1].std(dim=(1, 2), keepdim=True) + 4
        # Broadcasting over the three channels is several times slower than over full rows.
        mean = subsampled.mean(dim=(1, 2), keepdim=True).repeat(1, 1, yuv.shape[2], 1)
        return self.layers(((yuv - mean) / std).permute(0, 3, 1, 2)).flatten(1)


class TimmBackbone(nn.Module):
    """A timm model without its classifier, after input normalization."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: NetworkSpec, weights: Path | None) -> None:
        super().__init__()
        self._uses_edges, channels = spec.edges, 3 + spec.depth
        self.layers = _create_timm_model(spec, weights, in_chans=channels)
        config = vars(self.layers)["pretrained_cfg"]
        self._input_size = config["input_size"][1:] if config.get("fixed_input_size") else None
        self.register_buffer("mean", 255 * torch.tensor([*config["mean"], 0.25][:channels]))
        self.register_buffer("std", 255 * torch.tensor([*config["std"], 0.25][:channels]))
        with torch.no_grad():
            dummy_input = torch.zeros(1, spec.crop.height, spec.crop.width, channels)
            self.feature_count: int = self.eval()(dummy_input).shape[1]

    @override
    def forward(self, images: Tensor) -> Tensor:
        normalized = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        if self._uses_edges:
            edges = compute_sobel_edges(normalized[:, :3])
            normalized = torch.cat((edges, normalized[:, 3:]), dim=1)
        if self._input_size:
            normalized = functional.interpolate(normalized, self._input_size, mode="bilinear")
        return self.layers(normalized)


class PatchBackbone(nn.Module):
    """The first blocks of a timm vision transformer, giving (batch, *output_shape) patches."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: NetworkSpec, weights: Path | None) -> None:
        from timm.models import is_model_in_modules
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        if not is_model_in_modules(_get_timm_name(spec), ["vision_transformer"]):
            raise InputError(
                f"{spec.arch} needs a timm vision transformer, which {spec.backbone} is not.",
                hint=t"Omit {Option('backbone')}.",
            )
        layers = _create_timm_model(spec, weights, img_size=(_PATCH_ROWS_PX, spec.crop.width))
        assert isinstance(layers, VisionTransformer)
        layers.prune_intermediate_layers([round(_PATCH_BLOCK_FRACTION * len(layers.blocks)) - 1])
        self.layers, config = layers, vars(layers)["pretrained_cfg"]
        row_count, column_count = vars(layers.patch_embed)["grid_size"]
        self.output_shape: tuple[int, int, int] = (row_count, column_count, layers.embed_dim)
        self.feature_count = row_count * column_count * layers.embed_dim
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]))
        self.register_buffer("std", 255 * torch.tensor(config["std"]))

    @override
    def forward(self, images: Tensor) -> Tensor:
        normalized = ((images[:, -_PATCH_ROWS_PX:] - self.mean) / self.std).permute(0, 3, 1, 2)
        tokens: Tensor = self.layers.forward_features(normalized)
        return tokens[:, self.layers.num_prefix_tokens :].unflatten(1, self.output_shape[:2])


def compute_sobel_edges(images: Tensor) -> Tensor:
    """Return the Sobel gradient magnitude of NCHW `images`, standardized per image."""
    padded = functional.pad(images.float(), (1, 1, 1, 1), mode="replicate")
    grad_x, grad_y = padded[..., 2:] - padded[..., :-2], padded[:, :, 2:] - padded[:, :, :-2]
    grad_x = grad_x[:, :, :-2] + 2 * grad_x[:, :, 1:-1] + grad_x[:, :, 2:]
    grad_y = grad_y[..., :-2] + 2 * grad_y[..., 1:-1] + grad_y[..., 2:]
    magnitude = (grad_x**2 + grad_y**2 + 1e-6).sqrt()
    magnitude = magnitude - magnitude.mean(dim=(1, 2, 3), keepdim=True)
    return magnitude / (magnitude.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-3).sqrt()
