"""Any other vision model of the transformers library, as one piece from pixels to a vector."""

import copy
import importlib.util
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from tailmean._core.architecture import Architecture
from tailmean._core.errors import InputError, TailmeanError, missing_extra
from tailmean._nets.encoders.checkpoint import Checkpoint, Preprocessing, Pretrained, Weights
from tailmean._nets.encoders.converted import no_preprocessor

PREFIX = "transformers/"
"""Of an architecture's name. The name of the model's class follows."""

_FETCHES_CODE = ("auto_map", "_implementation", "quantization_config")
_BESIDE_THE_POINT = ("id2label", "label2id", "_name_or_path", "transformers_version", "dtype")


class Encoder(nn.Module):
    """From [N, 3, H, W] to [N, width].

    transformers renames its tensors between releases, and keeps reading the published files. So
    `state_dict` has the names of those files, and is read back by the library's own loader.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        options = architecture.options
        kind = _model_class(architecture.name.removeprefix(PREFIX))
        config = kind.config_class.from_dict(_plain(options["config"]))
        self._arguments = options["arguments"]
        self._pooling = options["pooling"]
        self._reverse_channels = options["reverse_channels"]
        self.net = kind(config, **self._arguments)
        self._call_arguments = {"return_dict": True}
        resized = architecture.image_size != getattr(config, "image_size", None)
        if resized and "interpolate_pos_encoding" in inspect.signature(kind.forward).parameters:
            self._call_arguments["interpolate_pos_encoding"] = True
        self.register_state_dict_post_hook(_to_published_names)
        self.register_load_state_dict_pre_hook(_from_published_names)

    def forward(self, x: Tensor) -> Tensor:
        if self._reverse_channels:
            x = x.flip(1)
        # Some of these networks take views that channels-last memory does not allow.
        output = self.net(pixel_values=x.contiguous(), **self._call_arguments)
        if self._pooling == "pooler" and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        has_class_token = any("cls_token" in name for name, _ in self.net.named_parameters())
        return hidden[:, 0] if has_class_token else hidden.mean(1)


def _taken(state: Weights, prefix: str) -> Weights:
    keys = [key for key in state if key.startswith(prefix)]
    return {key.removeprefix(prefix): state.pop(key) for key in keys}


def _to_published_names(encoder: Encoder, state: Weights, prefix: str, *_: Any) -> None:
    from transformers.core_model_loading import revert_weight_conversion

    published = revert_weight_conversion(encoder.net, _taken(state, f"{prefix}net."))
    state.update({f"{prefix}net.{key}": tensor for key, tensor in published.items()})


def _from_published_names(encoder: Encoder, state: Weights, prefix: str, *_: Any) -> None:
    net = encoder.net
    published = _taken(state, f"{prefix}net.")
    loaded, missing = _loaded(type(net), net.config, published, encoder._arguments)
    for key, tensor in loaded.state_dict().items():
        if key not in missing:  # Those are random, and the caller's strict loading names them.
            state[f"{prefix}net.{key}"] = tensor


def _loaded(
    kind: Any, config: Any, weights: Weights, arguments: dict[str, Any]
) -> tuple[Any, list[str]]:
    """The model, and the names of the tensors that `weights` lack."""
    with _quiet(), torch.random.fork_rng(devices=[]):
        net, report = kind.from_pretrained(
            None,
            config=copy.deepcopy(config),
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
            **arguments,
        )
    return net, sorted(report["missing_keys"])


def read(checkpoint: Checkpoint, backbone: str) -> Pretrained:
    """A model of pictures and text gives its image tower."""
    library = _library(f"The backbone {backbone}")
    model_type = checkpoint.config.get("model_type")
    if model_type not in library.CONFIG_MAPPING:
        raise InputError(
            f"transformers {library.__version__} has no model of the type '{model_type}', which "
            f"{backbone} is. tailmean never runs code that comes with a model. A later release "
            "of transformers may have it."
        )
    try:
        return _read(library, checkpoint, backbone)
    except TailmeanError:
        raise
    except Exception as error:  # Each of several hundred models fails in its own way.
        detail = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(f"transformers cannot load {backbone} ({detail}).") from error


def _read(library: Any, checkpoint: Checkpoint, backbone: str) -> Pretrained:
    config_class = library.CONFIG_MAPPING[checkpoint.config["model_type"]]
    config = config_class.from_dict(_plain(checkpoint.config))
    kind = library.MODEL_MAPPING[config_class]
    if isinstance(kind, tuple):
        kind = kind[0]
    if "pixel_values" not in inspect.signature(kind.forward).parameters:
        raise InputError(f"{backbone} is a {kind.__name__}, which takes no pictures.")
    net, missing = _loaded(kind, config, checkpoint.weights, {})
    for name in ("vision_model", "vision_tower"):
        if isinstance(getattr(net, name, None), library.PreTrainedModel):
            net = getattr(net, name)
            missing = [k.removeprefix(f"{name}.") for k in missing if k.startswith(f"{name}.")]

    arguments, pooling, weights = {}, "pooler", net.state_dict()
    optional_pooler = "add_pooling_layer" in inspect.signature(type(net)).parameters
    if optional_pooler and any(key.startswith("pooler.") for key in missing):
        # A classifier's checkpoint has no pooler, and transformers would draw one at random.
        arguments, pooling = {"add_pooling_layer": False}, "last_hidden_state"
        missing = [key for key in missing if not key.startswith("pooler.")]
        weights = {k: v for k, v in weights.items() if not k.startswith("pooler.")}
    if missing:
        raise InputError(
            f"The weights of {backbone} do not fit {type(net).__name__}: {len(missing)} tensors "
            f"are missing, such as {missing[0]}."
        )
    preprocessing, reverse_channels = _measured_preprocessing(library, checkpoint)
    options = {
        "config": _plain(json.loads(net.config.to_json_string(use_diff=False))),
        "arguments": arguments,
        "pooling": pooling,
        "reverse_channels": reverse_channels,
    }
    name = PREFIX + type(net).__name__
    return Pretrained(name=name, options=options, weights=weights, preprocessing=preprocessing)


def _measured_preprocessing(library: Any, checkpoint: Checkpoint) -> tuple[Preprocessing, bool]:
    """And whether blue comes first. Processors differ in their settings, so this asks one."""
    if not checkpoint.preprocessor():
        raise no_preprocessor(checkpoint)
    with _quiet():
        processor = library.AutoImageProcessor.from_pretrained(
            checkpoint.file.parent, trust_remote_code=False
        )
        pictures = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
        pixels = processor(pictures, return_tensors="pt")["pixel_values"].double()
    if pixels.ndim != 4 or pixels.shape[1] != 3:
        raise ValueError(f"it takes {list(pixels.shape[1:])} values, and no plain colour picture")
    height, width = pixels.shape[2:]
    black, white, red = pixels[:, :, height // 2, width // 2]
    reverse_channels = bool((red - black).abs().argmax() == 2)
    if reverse_channels:
        black, white = black.flip(0), white.flip(0)
    std = 1 / (white - black)
    resample = getattr(processor, "resample", None)
    method = Image.Resampling.BILINEAR if resample is None else Image.Resampling(resample)
    preprocessing = Preprocessing(
        mean=(-black * std).round(decimals=7).tolist(),
        std=std.round(decimals=7).tolist(),
        interpolation=method.name.lower(),
        size=max(height, width),
    )
    return preprocessing, reverse_channels


def fit(weights: Weights, encoder: Encoder) -> Weights:
    """What `read` gave, under the names that last."""
    encoder.net.load_state_dict(weights)
    return encoder.state_dict()


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    """Without the settings that make transformers fetch code, or that do not shape the network."""
    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(word in key for word in (*_FETCHES_CODE, *_BESIDE_THE_POINT))
    }


def _library(feature: str) -> Any:
    if importlib.util.find_spec("transformers") is None:
        raise missing_extra(feature, "transformers")
    return importlib.import_module("transformers")


def _model_class(name: str) -> Any:
    library = _library(f"A backbone of the class {name}")
    kind = getattr(library, name, None)
    if not (isinstance(kind, type) and issubclass(kind, library.PreTrainedModel)):
        raise InputError(f"transformers {library.__version__} has no model {name}.")
    return kind


@contextmanager
def _quiet() -> Iterator[None]:
    """Without progress bars, and without reports of a classifier's tensors that are left over."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
