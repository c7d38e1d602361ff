"""The estimand that DoWhy's `target_units` means."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.estimand import Estimand, Overlap, named_estimand
from dowhy_text.estimation.nuisances import Predictions, predict_new
from dowhy_text.inputs.sample import Covariates


def _filtered(
    choose: Callable[[pd.DataFrame], Any], data: pd.DataFrame, fit: CrossFit, pair: tuple[int, int]
) -> Estimand:
    study = fit.study

    def chosen(changed: Hashable, order: Array) -> Array:
        frame = data.copy()
        frame[changed] = data[changed].array.take(order)
        mask = pd.Series(choose(frame))
        if len(mask) != len(data) or not pd.api.types.is_bool_dtype(mask):
            raise ValueError("A target_units function must return True or False for each row.")
        return mask.to_numpy(bool, na_value=False)

    # Asking again with everyone in each arm makes `lambda df: df.t == 1` the ATT, as it should be.
    firsts = np.unique(arms := study.for_rows(study.sample.arms), return_index=True)[1]
    membership = np.column_stack([chosen(study.arms.name, np.full(len(data), i)) for i in firsts])
    # Its own row's answer stands, as doses within one band can be answered differently.
    members = chosen(study.arms.name, np.arange(len(data)))
    membership[np.arange(len(data)), arms] = members
    weighted = study.for_sample(membership * 1.0) * study.sample.weights[:, None]
    estimand = Estimand("effect on the chosen rows", pair, weighted)
    shuffled = np.random.default_rng(0).permutation(len(data))
    for name in filter(data.__contains__, study.outcome_columns):
        if (members != chosen(name, shuffled)).any():
            raise ValueError(
                f"target_units chooses rows by the outcome {name!r} or at random, which has no "
                "causal meaning. Choose them by what was known before treatment."
            )
    if not members.any():
        raise ValueError("The target_units function chose no rows. Loosen its condition.")
    return estimand


def _transported(frame: pd.DataFrame, fit: CrossFit, pair: tuple[int, int]) -> Estimand:
    """Weight the data so that it has the new rows' means, of predicted effect among others.

    The weighted residuals then check the model where the new rows lie, and give the error.
    """
    study = fit.study
    new = study.schema.covariates(frame, study.corpus)
    predictions = predict_new(fit.models, new)

    stage, by_arm = fit.row_effects, (fit.predictions.adjusted, predictions.adjusted)
    if stage is not None:
        by_arm = stage.held_out, stage.model.of(new, predictions)

    def features(covariates: Covariates, predicted: Predictions, effects: Array) -> Array:
        sources = [source for source in fit.predictions.contributions if source != "table"]
        from_text = [predicted.contributions[source] for source in sources]
        return np.column_stack([effects[:, pair] @ [1, -1], *from_text, covariates.table])

    known = features(study.sample.covariates, fit.predictions, by_arm[0])
    wanted = features(new, predictions, by_arm[1])
    scale = known.std(axis=0) + 1e-9 * np.abs(known).max(axis=0) + 1e-300
    shares = study.sample.weights / study.sample.weights.sum()
    centred, shift = (
        (known - shares @ known) / scale,
        (wanted.mean(axis=0) - shares @ known) / scale,
    )
    moments = centred.T * shares @ centred + 1e-4 * np.eye(len(shift))
    weights = study.sample.weights * (1 + centred @ np.linalg.solve(moments, shift))
    membership = np.tile(weights[:, None], study.sample.n_arms)
    name = f"effect on {len(frame):,} new rows"
    return Estimand(name, pair, membership, predictions, by_arm[1])


def read_estimand(
    units: object, data: pd.DataFrame, fit: CrossFit, pair: tuple[int, int]
) -> Estimand:
    _check_target(units)
    if isinstance(units, pd.DataFrame):
        return _transported(units, fit, pair)
    if callable(units):
        return _filtered(units, data, fit, pair)
    if str(units).lower() == "overlap":
        return Overlap.of(pair, fit.study.sample, fit.predictions.propensity)
    return named_estimand(str(units or "ate").upper(), pair, fit.study.sample)


def _check_target(units: object) -> None:
    named = isinstance(units, str) and units.lower() in ("ate", "att", "atc", "overlap")
    if not (named or units is None or callable(units) or isinstance(units, pd.DataFrame)):
        shown = repr(units) if isinstance(units, str) else f"a {type(units).__name__}"
        raise ValueError(
            f'target_units is {shown}. Use "ate", "att", "atc", "overlap", a function that returns '
            "a mask of rows, or a DataFrame of new rows."
        )
