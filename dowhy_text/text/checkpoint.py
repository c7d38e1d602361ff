"""Load a Hugging Face checkpoint whole, through transformers."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from threading import Lock
from typing import Any

from dowhy_text.arrays import Array
from dowhy_text.text.pieces import Splitter
from dowhy_text.threads import default_torch_modes

_one_load_at_a_time = Lock()  # loading changes settings of the whole process


def cached_folder(name: str, revision: str | None) -> Path | None:
    """Where the hub's cache on this machine holds a model, if it does. Its name is the commit."""
    from huggingface_hub import constants  # its own look-up would import a web client, slowly

    model = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    branch = model / "refs" / (revision or "main")
    folder = model / "snapshots" / (branch.read_text() if branch.is_file() else branch.name)
    return folder if (folder / "config.json").is_file() else None


def refuse_custom_code(name: str) -> None:
    """It is never run, and a stock class in its place may compute something else."""
    folder = Path(name) if Path(name).exists() else cached_folder(name, None)
    if folder is None:
        return
    for file in ("config.json", "tokenizer_config.json"):
        settings = {}
        with suppress(OSError, ValueError):  # loading says what is missing or damaged
            settings = json.loads((folder / file).read_bytes())
        if settings.get("auto_map"):
            raise ValueError(
                f'it comes with its own code ("auto_map" in {file}), which dowhy_text never runs. '
                "Use an encoder that transformers supports by itself."
            )


@contextmanager
def _quiet_loading() -> Iterator[None]:
    """No "Loading weights" bar, and no report on unused heads. Downloads keep their bars."""
    from huggingface_hub import utils as hub
    from transformers.utils import logging

    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            # Each of transformers' two switches also moves the hub's.
            hidden = hub.are_progress_bars_disabled()
            restore_hub = hub.disable_progress_bars if hidden else hub.enable_progress_bars
            undo.callback(restore_hub)
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
            restore_hub()
        yield


def _shortened(network: Any, depth: float) -> Any:
    """It shares the weights. A network that keeps no list of its layers stays whole."""
    from torch.nn import ModuleList

    count = getattr(network.config, "num_hidden_layers", 0)
    if (kept := math.ceil(depth * count)) == count:
        return network
    network = deepcopy(network, {id(weight): weight for weight in network.parameters()})
    for module in network.modules():
        if isinstance(module, ModuleList) and len(module) == count:
            del module[kept:]
            break
    if hasattr(network, "n_layers"):  # FlauBERT and XLM count up to this, through several lists
        network.n_layers = kept
    return network


class Checkpoint:
    def __init__(self, name: str, folder: Path | None, revision: str | None) -> None:
        """Read `folder`, or without one, download `name` from the hub."""
        from transformers import AutoModel, AutoTokenizer

        # Given a hub name, transformers contacts the hub about .bin weights even if told not to.
        source, pinned = (name, revision) if folder is None else (folder, None)
        how: dict[str, Any] = {"revision": pinned, "trust_remote_code": False}  # None would prompt
        with _one_load_at_a_time, _quiet_loading(), default_torch_modes():
            self.tokenizer = AutoTokenizer.from_pretrained(source, **how)
            self.splitter = Splitter.of(self.tokenizer)
            model, report = AutoModel.from_pretrained(source, output_loading_info=True, **how)
            self.model = model.float().eval()
        self.model.config.use_cache = False  # a decoder would keep its keys for further tokens
        self._name, self._networks = name, dict[float, Any]()
        # What the checkpoint lacks, such as a masked-language model's pooler, is drawn at random.
        self.random_weights = {
            key: weight
            for key, weight in self.model.named_parameters()
            if key in report["missing_keys"]
        }

    def trained_weights(self) -> Iterator[Array]:
        for key, weights in self.model.named_parameters():
            if key not in self.random_weights:
                yield weights.detach().numpy()

    def word_table(self) -> Array:
        return self._trained(self.model.get_input_embeddings()).weight.detach().numpy()

    def network(self, depth: float = 1.0) -> Any:
        """The model without any decoder, and with only the first `depth` of its layers."""
        with _one_load_at_a_time:
            if depth not in self._networks:
                self._networks[depth] = _shortened(self._whole(), depth)
        return self._networks[depth]

    def _whole(self) -> Any:
        # Not config.is_encoder_decoder: a T5 saved without its decoder denies it, yet gets one.
        has_decoder = "decoder_input_ids" in inspect.signature(self.model.forward).parameters
        return self._trained(self.model.get_encoder() if has_decoder else self.model)

    def _trained(self, part: Any) -> Any:
        used = set(part.parameters())
        # A pooler comes after the token states, and cannot change them.
        if lacking := [k for k, w in self.random_weights.items() if w in used and "pool" not in k]:
            raise ValueError(
                f"The checkpoint {self._name!r} lacks weights that the encoder needs, such as "
                f"{lacking[0]!r}. Save the whole model again, or use another encoder."
            )
        return part
