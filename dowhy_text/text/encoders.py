"""Find an encoder, on this machine if possible, and check that it is the one that was asked for."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from threading import Lock

import numpy as np
from safetensors import SafetensorError

from dowhy_text.text.checkpoint import cached_folder, refuse_custom_code
from dowhy_text.text.encoder_id import EncoderId
from dowhy_text.text.transformer import TransformerEncoder
from dowhy_text.text.vector_file import VectorFile

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ROUNDING = 1e-5  # in a unit vector of single precision, between processors
UNLOADABLE = (OSError, ValueError, KeyError, ImportError, NotImplementedError, SafetensorError)

Encoder = TransformerEncoder | VectorFile

_one_search_at_a_time = Lock()  # so that threads share one copy of an encoder


@lru_cache(maxsize=2)
def _open(name: str, path: Path | None, revision: str | None) -> Encoder:
    return VectorFile(name) if path and path.is_file() else TransformerEncoder(name, path, revision)


def _sources(wanted: EncoderId) -> Iterator[tuple[Path | None, str | None]]:
    """(path on this machine, revision): the pinned before the latest, and the network last."""
    if (path := Path(wanted.name)).exists():
        yield path, None
        return
    revisions = list(dict.fromkeys([wanted.revision, None]))
    for revision in revisions:
        if folder := cached_folder(wanted.name, revision):
            yield folder, folder.name
    for revision in revisions:
        yield None, revision


def _is_same(encoder: Encoder, wanted: EncoderId) -> bool | None:
    """None where it cannot be known."""
    if wanted.digest in (None, encoder.id.digest):
        return True
    if wanted.witness is None or isinstance(encoder, VectorFile):
        return False
    if not encoder.checkpoint.random_weights:
        return False
    if wanted.revision is not None and wanted.revision == encoder.id.revision:
        return True
    if not wanted.witness.words:
        return None
    vectors = encoder.word_vectors(list(wanted.witness.words), wanted.marker_is_piece)[0][:]
    return vectors.shape[1] == len(wanted.witness.vector) and bool(
        np.abs(vectors - wanted.witness.vector).max(axis=1).min() < ROUNDING
    )


def _candidates(wanted: EncoderId) -> Iterator[Encoder]:
    """What each source holds. It is an error only if none can be loaded."""
    failures, loaded = [], False
    for path, revision in _sources(wanted):
        try:
            encoder = _open(wanted.name, path, revision)
        except UNLOADABLE as error:
            failures.append(error)
            continue
        finally:  # by when a download has brought its settings, even if it could not be loaded
            if wanted.digest is None:  # a saved model keeps the class that it was fitted with
                refuse_custom_code(wanted.name)
        loaded = True
        yield encoder
    if not loaded:
        raise failures[-1]


@lru_cache(maxsize=2)
def _find(wanted: EncoderId) -> Encoder | None:
    unproven = None
    for encoder in _candidates(wanted):
        if same := _is_same(encoder, wanted):
            return encoder
        if same is None and unproven is None:
            unproven = encoder
            if wanted.revision is None:  # no other source could be proven either
                break
    if unproven is not None:
        warnings.warn(
            f"This model holds nothing that can prove {wanted.name!r} to be the encoder that it "
            "was fitted with. If the encoder has changed, the predictions are wrong. Fit again to "
            "have it checked.",
            stacklevel=3,
        )
    return unproven


def load_encoder(wanted: EncoderId) -> Encoder:
    """The encoder, loaded once a process. If `wanted` has a digest, the weights must match it."""
    try:
        with _one_search_at_a_time:
            encoder = _find(wanted)
    except UNLOADABLE as error:
        reason = str(error).strip().partition("\n")[0]
        raise OSError(
            f"The encoder {wanted.name!r} could not be loaded: {reason}\n"
            "Give a Hugging Face model name, a GloVe-format file or a local folder. To make a "
            f"folder on a connected machine, run `hf download {DEFAULT_ENCODER} --local-dir "
            'my_encoder`, copy it here and pass encoder="my_encoder".'
        ) from error
    if encoder is None:
        raise ValueError(
            f"The weights of the encoder {wanted.name!r} are not those that this model was fitted "
            "with. Pass the original as encoder=, or fit again."
        )
    return encoder
