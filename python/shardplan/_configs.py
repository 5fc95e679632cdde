"""Builds a model without weights from a Hugging Face config, using only code that transformers ships."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from shardplan._tracing import TraceError, quietly

# These may name kernels to fetch from the hub.
IMPLEMENTATION_KEYS = ("attn_implementation", "experts_implementation")


def _without_implementations(fields: Any) -> Any:
    if not isinstance(fields, Mapping):
        return fields
    return {
        key: _without_implementations(value)
        for key, value in fields.items()
        if not any(word in str(key) for word in IMPLEMENTATION_KEYS)
    }


def read_config(source: Any) -> hf.PreTrainedConfig:
    """From a config.json, its folder, a dict or a config. The result is a copy."""
    if isinstance(source, hf.PreTrainedConfig):
        source = source.to_dict()
    elif not isinstance(source, Mapping):
        path = Path(source, "config.json") if os.path.isdir(source) else Path(source)
        try:
            source = json.loads(path.read_bytes())
        except ValueError as error:
            raise TraceError(f"{path} is not JSON: {error}") from None
    kind = source.get("model_type") if isinstance(source, Mapping) else None
    if not isinstance(kind, str):
        raise TraceError("it is not a model's config: it has no model_type")
    if kind not in hf.CONFIG_MAPPING:
        remote = ", and the code that auto_map names is never run" if "auto_map" in source else ""
        raise TraceError(f"transformers {hf.__version__} has no model type '{kind}'{remote}")
    try:
        with quietly():
            config: hf.PreTrainedConfig = hf.CONFIG_MAPPING[kind].from_dict(_without_implementations(source))
    except Exception as error:
        raise TraceError(f"transformers refuses the config: {' '.join(str(error).split())}") from error
    return config


def _model_class(config: hf.PreTrainedConfig, decoding: bool) -> Any:
    """The architecture that the config names, or else the usual one for its type."""
    for name in config.architectures or ():
        named: Any = getattr(hf, name, None)
        is_model = isinstance(named, type) and issubclass(named, hf.PreTrainedModel)
        if is_model and named.config_class is type(config) and (named.can_generate() or not decoding):
            return named
    tasks = [hf.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING] if config.is_encoder_decoder else []
    tasks += [] if decoding or getattr(config, "is_decoder", False) else [hf.MODEL_FOR_MASKED_LM_MAPPING]
    tasks += [hf.MODEL_FOR_CAUSAL_LM_MAPPING, hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING]
    tasks += [hf.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, hf.MODEL_MAPPING]
    for task in tasks:
        if type(config) in task:
            found = task[type(config)]
            return found[0] if isinstance(found, tuple) else found
    raise TraceError(f"transformers has no model for the type '{config.model_type}'")


def build(config: hf.PreTrainedConfig, decoding: bool, dtype: torch.dtype | None) -> hf.PreTrainedModel:
    """Its weights are on the meta device. The tables that no checkpoint holds have their values."""
    model_class = _model_class(config, decoding)
    # The exporter's form of fused attention scales the keys, which would store them once for each query head.
    options = {"dtype": dtype or config.dtype, "attn_implementation": "eager" if decoding else None}
    try:
        with quietly():
            with torch.device("meta"):
                model: hf.PreTrainedModel = model_class._from_config(config, **options)
            for name, table in list(model.named_non_persistent_buffers()):
                owner, _, own_name = name.rpartition(".")
                setattr(model.get_submodule(owner), own_name, torch.zeros_like(table, device="cpu"))
            model.initialize_weights()  # type: ignore[no-untyped-call]
    except Exception as error:
        raise TraceError(f"transformers cannot build {model_class.__name__}: {error}") from error
    return model
