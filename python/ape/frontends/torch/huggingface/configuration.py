"""Reading a causal language model's configuration, with no weights and none of its own code."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import validate_repo_id
from transformers.models.auto import modeling_auto

from ape.errors import ApeError, FileError, InputError, MissingFileError, unknown, wrong_type
from ape.files import PathLike, read_text

_FILE = "config.json"
_MAX_NBYTES = 16 << 20
_SIZES = ("hidden_size", "num_attention_heads", "num_hidden_layers", "vocab_size")
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")  # ends of class names


def read_configuration(source: PathLike) -> transformers.PreTrainedConfig:
    """`source` is a file, a folder that has a config.json, or a model's name on the Hub."""
    if not isinstance(source, str | os.PathLike):
        raise wrong_type("the setting config", "a name or a path", source)
    fields = _fields_in(_find(os.fspath(source)))
    _check_fields(source, fields)
    try:
        with tempfile.TemporaryDirectory() as folder:  # transformers reads only plain UTF-8
            Path(folder, _FILE).write_text(json.dumps(fields))
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"{source} is not a valid configuration: {_one_line(error)}") from error
    _check_causal(source, config)
    for name in _SIZES:
        size = getattr(config.get_text_config(decoder=True), name, None)
        if isinstance(size, int) and size < 1:
            raise InputError(f"{source} is not a valid configuration: {name} is {size}")
    return config


def position_limit(config: transformers.PreTrainedConfig) -> int | None:
    """The most tokens that the model is made for, counting any scaling of rotary positions."""
    limit = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    if not isinstance(limit, int):
        return None
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "yarn"):
        original = rope.get("original_max_position_embeddings") or limit
        return max(limit, int(original * (rope.get("factor") or 1)))
    return limit


def _find(source: str) -> Path:
    path = Path(os.path.expanduser(source))  # noqa: PTH111, since this one never raises
    if os.path.isdir(path):  # noqa: PTH112
        if not (path / _FILE).exists():
            raise MissingFileError(f"the folder {source} has no {_FILE}")
        return path / _FILE
    if os.path.exists(path):  # noqa: PTH110
        return path
    if not _is_hub_name(source):
        raise MissingFileError(f"there is no file or folder {source}")
    try:
        return Path(huggingface_hub.hf_hub_download(source, _FILE))
    except Exception as error:
        raise _download_error(source, error) from error


def _is_hub_name(source: str) -> bool:
    try:
        validate_repo_id(source)
    except hub_errors.HFValidationError:
        return False
    return not source.lower().endswith(".json")


def _download_error(name: str, error: Exception) -> ApeError:
    """The Hub's client reports some refusals as failures to connect, with the refusal as cause."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    absent = f"there is no file or folder {name}, and"
    if isinstance(error, hub_errors.GatedRepoError):
        return FileError(
            f"{name} is gated: accept its licence on the Hugging Face Hub and run `hf auth login`, "
            f"or give the path of its {_FILE}"
        )
    if isinstance(error, hub_errors.RepositoryNotFoundError):
        return MissingFileError(
            f"{absent} the Hugging Face Hub has no model of that name. "
            "If it is private, run `hf auth login`"
        )
    if isinstance(error, hub_errors.RemoteEntryNotFoundError):
        return MissingFileError(f"{name} on the Hugging Face Hub has no {_FILE}")
    if response is not None:
        return FileError(
            f"{absent} the Hugging Face Hub answered HTTP {response.status_code} for that name"
        )
    if huggingface_hub.is_offline_mode():
        return FileError(f"{absent} HF_HUB_OFFLINE forbids asking the Hugging Face Hub for it")
    return FileError(
        f"{absent} its {_FILE} can't be fetched from the Hugging Face Hub "
        f"({_one_line(error.__cause__ or error)}). Check the network, or give the file's path"
    )


def _fields_in(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(read_text(path, _MAX_NBYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a model's configuration, which is a JSON object")
    return fields


def _check_fields(source: PathLike, fields: dict[str, Any]) -> None:
    kind, text = fields.get("model_type"), fields.get("text_config")
    is_known = isinstance(kind, str) and kind in transformers.CONFIG_MAPPING
    if not is_known and fields.get("auto_map"):
        raise InputError(
            f"{source} needs code from its own repository (`trust_remote_code`), which ape doesn't "
            "run. If you trust it, build the model on the meta device in a graph file"
        )
    if not isinstance(kind, str):
        raise InputError(f"{source} has no `model_type`, so it is not a transformers {_FILE}")
    if not is_known:
        raise InputError(
            f"transformers {transformers.__version__} can't read {source}, which has an "
            f"{unknown('model type', kind, transformers.CONFIG_MAPPING.keys())}"
        )
    for part in (fields, text if isinstance(text, dict) else {}):
        if scheme := part.get("quantization_config") or part.get("quantization"):
            method = scheme.get("quant_method") if isinstance(scheme, dict) else None
            raise InputError(
                f"{source} is quantised{f' with {method}' if method else ''}, and ape can't time "
                "those kernels: give the configuration of the unquantised model"
            )


def _check_causal(source: PathLike, config: transformers.PreTrainedConfig) -> None:
    """transformers can put a language-modelling head on BERT or BART, but that is another model."""
    text = config.get_text_config(decoder=True)
    classes = [str(name) for name in config.architectures or ()]
    is_encoder = text.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if config.is_encoder_decoder:
        kind = "an encoder-decoder"
    elif classes and not any(name.endswith(_GENERATING) for name in classes):
        kind = f"a {classes[0]}"
    elif is_encoder and not getattr(text, "is_decoder", False):
        kind = "an encoder"
    elif not (
        text.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        or config.model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    ):
        kind = "a model"
    else:
        return
    raise InputError(
        f"{source} describes {kind} of type {config.model_type}, which is not a causal language "
        "model. Build it on the meta device in a graph file"
    )


def _one_line(error: BaseException) -> str:
    """transformers' validators give the field on one line, and the reason on the next."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
