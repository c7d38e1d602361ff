"""Read a plain BERT, as both recommended encoders are, without transformers.

Importing transformers takes seconds, and word vectors need only the tokenizer and one tensor.
Whatever transformers might rename, convert or rebuild is left to it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open
from tokenizers import Tokenizer, normalizers

from dowhy_text.arrays import Array
from dowhy_text.text.pieces import Splitter

FILES = ("config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors")
LAYER_PARTS = (
    *(f"attention.self.{part}" for part in ("query", "key", "value")),
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)


def _weight_names(n_layers: int) -> list[str]:
    """In the order of the model's parameters, on which the digest depends."""
    tables = [f"embeddings.{kind}_embeddings.weight" for kind in ("word", "position", "token_type")]
    layers = [f"encoder.layer.{i}.{part}" for i in range(n_layers) for part in LAYER_PARTS]
    parts = ["embeddings.LayerNorm", *layers, "pooler.dense"]
    return tables + [f"{part}.{kind}" for part in parts for kind in ("weight", "bias")]


def _is_as_configured(tokenizer: Tokenizer, settings: dict[str, Any]) -> bool:
    """Where tokenizer.json and the settings disagree, transformers follows the settings."""
    added = settings.get("added_tokens_decoder", {}).values()
    if any(tokenizer.token_to_id(token["content"]) is None for token in added):
        return False
    if settings.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend"):
        return True
    normalizer = tokenizer.normalizer
    return (
        settings.get("tokenizer_class") in ("BertTokenizer", "BertTokenizerFast")
        and isinstance(normalizer, normalizers.BertNormalizer)
        and normalizer.lowercase == settings.get("do_lower_case", True)
        and normalizer.strip_accents == settings.get("strip_accents")
        and normalizer.handle_chinese_chars == settings.get("tokenize_chinese_chars", True)
    )


def _read_weights(path: Path, names: list[str]) -> Iterator[Array]:
    with safe_open(path, "numpy") as file:
        yield from map(file.get_tensor, names)


def read_plain_bert(folder: Path) -> tuple[Splitter, Iterator[Array]] | None:
    """The splitter, and every weight with the word table first. None for any other checkpoint."""
    paths = [folder / name for name in FILES]
    if not all(path.is_file() for path in paths) or (folder / "added_tokens.json").exists():
        return None
    config, settings = (json.loads(path.read_bytes()) for path in paths[:2])
    precision = config.get("dtype") or config.get("torch_dtype") or "float32"
    unknown = settings.get("unk_token")
    if config.get("model_type") != "bert" or precision != "float32" or not isinstance(unknown, str):
        return None
    names = _weight_names(config["num_hidden_layers"])
    with safe_open(paths[3], "numpy") as file:
        kinds = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    kinds.pop("embeddings.position_ids", None)  # a counter, not a weight
    if kinds != dict.fromkeys(names, "F32"):
        return None
    tokenizer = Tokenizer.from_buffer(paths[2].read_bytes())
    if not _is_as_configured(tokenizer, settings):
        return None
    return Splitter(tokenizer, tokenizer.token_to_id(unknown)), _read_weights(paths[3], names)
