"""Open a saved model of any format."""

from __future__ import annotations

import os
from dataclasses import replace

from dowhy_text.storage import format_1
from dowhy_text.storage.fitted_model import FittedModel
from dowhy_text.storage.model_file import read_part
from dowhy_text.text.encoders import load_encoder

UPGRADES = {1: format_1.upgrade}


def load(
    path: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> FittedModel:
    """Read a saved model.

    Parameters
    ----------
    path : str or path
        A file that `save` wrote, in this version or any earlier one.
    encoder : str or path, optional
        Where the same encoder is now, if it has moved.
    device : "auto", "cpu", "cuda" or "cuda:N", default "auto"
        Where the encoder runs.

    Returns
    -------
    FittedModel

    Examples
    --------
    >>> estimate.save("model.safetensors")
    >>> load("model.safetensors").summary.equals(estimate.summary)
    True
    """
    model = read_part(path, UPGRADES)
    if (reading := model.schema.reading) is None:
        return model
    reading = replace(reading, device=device)
    if encoder is not None:
        reading = replace(
            reading, encoder=replace(reading.encoder, name=os.fspath(encoder), revision=None)
        )
        load_encoder(reading.encoder)
    return replace(model, schema=replace(model.schema, reading=reading))
