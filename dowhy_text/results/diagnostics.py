"""Whether the adjustment worked."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from dowhy_text.arrays import Array
from dowhy_text.options import check_choice
from dowhy_text.results import knowledge
from dowhy_text.results.balance import N_WORDS, Balance
from dowhy_text.results.concerns import find_concerns
from dowhy_text.results.giveaways import find_giveaways, split_never_treated
from dowhy_text.results.phrase_tables import rows_with
from dowhy_text.results.table_one import observed_outcomes
from dowhy_text.stats.scores import EXTREME, effective_size
from dowhy_text.text.keys import key_of_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_OF_TARGET = 0.02  # so few rows without counterparts can hardly move the average
PLOTS = ("overlap", "weights", "balance", "estimators", "fit", "stability")


class Diagnostics(Balance):
    """Whether the adjustment worked: `estimate.diagnostics`.

    Each table is computed when first read, from out-of-fold predictions. For a dose, the rows near
    the two compared doses take the place of the arms, and `support` has each dose's.

    Examples
    --------
    >>> list(estimate.diagnostics.balance)
    ['before', 'after']
    """

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's arm, fold, propensity for the treated arm, predictions and weight.

        Returns
        -------
        pandas.DataFrame
            The weights balance what was selected for this outcome, and are biased for any other.
        """
        study, (treated, control) = self._study, self._contrast.pair
        columns = {
            "arm": np.array(study.arms.shown)[study.sample.arms],
            "outcome": study.sample.y,
            "fold": self._contrast.fit.repeats[0].folds,
            "propensity": self._predictions.propensity[:, treated],
            "outcome_if_treated": self._predictions.adjusted[:, treated],
            "outcome_if_control": self._predictions.adjusted[:, control],
            "weight": self._contrast.weights.sum(axis=1),
        }
        return pd.DataFrame(columns, study.index)

    @property
    def _extreme(self) -> Array:
        propensity = self._predictions.propensity[:, self._contrast.pair]
        return np.abs(propensity - 0.5).max(axis=1) > 0.5 - EXTREME

    @property
    def extreme_propensity_share(self) -> float:
        """The share of rows with a propensity outside [0.03, 0.97].

        Returns
        -------
        float
        """
        return float(self._extreme @ self._compared / (self._compared.sum() or np.nan))

    @property
    def effective_sample_size(self) -> float:
        """The two arms' effective sample sizes, added.

        Returns
        -------
        float
        """
        return float(self.weights.effective_size.sum())

    @cached_property
    def overlap(self) -> pd.DataFrame:
        """The propensity for the treated arm, among the rows of each arm.

        Returns
        -------
        pandas.DataFrame
            By arm: quantiles, and the share that is extreme.
        """
        propensity, levels = self.rows.propensity.to_numpy(), [0, 0.05, 0.5, 0.95, 1]
        rows = np.full((2, len(levels) + 1), np.nan)
        for arm in np.flatnonzero(self._in_arm.any(axis=0)):
            inside = self._in_arm[:, arm]
            weights = self._compared[inside]
            rows[arm, :-1] = np.quantile(
                propensity[inside], levels, weights=weights, method="inverted_cdf"
            )
            rows[arm, -1] = np.average(self._extreme[inside], weights=weights)
        return pd.DataFrame(
            rows, self._arms, ["min", "5%", "median", "95%", "max", "extreme_share"]
        )

    @cached_property
    def weights(self) -> pd.DataFrame:
        """How evenly the weights are spread.

        Returns
        -------
        pandas.DataFrame
            By arm: `rows`, Kish's `effective_size`, and one row's `largest_share` of the weight.
        """
        weights = self._contrast.weights
        columns = {
            "rows": self._in_arm.sum(axis=0).astype(int),
            "effective_size": effective_size(weights),
            "largest_share": weights.max(axis=0) / (weights.sum(axis=0) + 1e-300),
        }
        return pd.DataFrame(columns, self._arms)

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """Each arm's events and risk, or its mean outcome, as observed and after weighting.

        Returns
        -------
        pandas.DataFrame
            By arm. For a time to an event it also has the person-time, and the rate in it.
        """
        return pd.DataFrame(
            {"rows": self._in_arm.sum(axis=0)} | self._outcome_columns(), self._arms
        )

    def _outcome_columns(self) -> dict[str, Array]:
        return observed_outcomes(self._study.sample, self._before, self._contrast.weights)

    @property
    def _score_names(self) -> list[str]:
        return list(reversed(self._contrast.fit.scorings))

    @cached_property
    def estimators(self) -> pd.DataFrame:
        """Each way to turn the same nuisance predictions into an effect.

        Returns
        -------
        pandas.DataFrame
            By estimator, with the columns of `summary`.
        """
        rows = {"unadjusted": self._contrast.unadjusted.row()}
        for name in self._score_names:
            rows[name] = replace(self._contrast, score_name=name).inference.row()
        return pd.DataFrame(rows).T.rename_axis("estimator")

    @cached_property
    def fit(self) -> pd.DataFrame:
        """How well the nuisance models predict held-out rows.

        Returns
        -------
        pandas.DataFrame
            By measure: the `model`, and a `baseline` that knows only the arms' sizes and means.
        """
        sample, propensity = self._study.sample, self._predictions.propensity
        treated, weights = self._contrast.pair[0], sample.weights
        arm_means = (weights * sample.y) @ sample.indicators / (weights @ sample.indicators)
        guesses = {
            "model": (propensity, sample.treatment.factual(self._predictions.outcome)),
            "baseline": (np.tile(sample.shares, (len(sample), 1)), arm_means[sample.arms]),
        }
        columns = {
            name: {
                "treatment AUC": roc_auc_score(
                    sample.arms == treated, chances[:, treated], sample_weight=weights
                ),
                "treatment log loss": log_loss(sample.arms, chances, sample_weight=weights),
                "outcome R²": r2_score(sample.y, outcome, sample_weight=weights),
                "outcome RMSE": np.sqrt(np.average((sample.y - outcome) ** 2, weights=weights)),
            }
            for name, (chances, outcome) in guesses.items()
        }
        return pd.DataFrame(columns).rename_axis("measure")

    @cached_property
    def _gated(self) -> pd.DataFrame:
        return self._rationale.notable(N_WORDS).query("channel != 'document'")

    @cached_property
    def stability(self) -> pd.DataFrame:
        """The gate of each top phrase in each fold.

        Returns
        -------
        pandas.DataFrame
            Phrases x folds, from 0 for closed to 1 for open.
        """
        columns = {
            f"fold {number + 1}": [gates.get(key, 0.0) for key in self._gated.index]
            for number, gates in enumerate(self._rationale.gates_by_fold)
        }
        return pd.DataFrame(columns, pd.Index(self._gated.phrase), dtype=float)

    @property
    def agreement(self) -> float:
        """How far the folds select the same phrases.

        Returns
        -------
        float
            The importance-weighted Jaccard overlap of two folds' phrases, averaged over pairs.
        """
        gates = self.stability.to_numpy().T * self._gated.importance.to_numpy()
        pairs = [
            (np.minimum(a, b).sum(), np.maximum(a, b).sum()) for a, b in combinations(gates, 2)
        ]
        return float(np.mean([both / either if either else 1.0 for both, either in pairs] or [1.0]))

    @property
    def _untreated_arm(self) -> int:
        return self._contrast.pair[1]

    @cached_property
    def _one_sided(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        found = find_giveaways(self._study, self._contrast.fit.leaks)
        return split_never_treated(self._study, found, self._untreated_arm)

    @property
    def giveaways(self) -> pd.DataFrame:
        """Phrases that all but reveal the treatment or a binary outcome.

        Returns
        -------
        pandas.DataFrame
            By phrase: what it `gives_away`, which `value`, and in what share (`purity`).
        """
        return self._one_sided[0]

    @cached_property
    def never_treated(self) -> pd.DataFrame:
        """Phrases that mark rows of the target which are almost always in the control arm.

        Returns
        -------
        pandas.DataFrame
            By phrase: its `documents`, and the share of them that are controls (`purity`).
        """
        found, members = self._one_sided[1], self._contrast.members
        inside = members @ rows_with(self._study, [*map(key_of_label, found.phrase)])
        return found[inside > FEW_OF_TARGET * members.sum()].reset_index(drop=True)

    @cached_property
    def validation(self) -> pd.DataFrame:
        """How well the text and the table predict each column of `validated`.

        Returns
        -------
        pandas.DataFrame
            By column or level: the rows that are `labelled`, and the held-out `r_squared`.
        """
        return knowledge.label_fit(self._contrast)

    @cached_property
    def more_labels(self) -> pd.DataFrame:
        """A forecast of the interval, if the validation sample grew.

        Returns
        -------
        pandas.DataFrame
            By the number of labelled rows, from today's to all: `std_error` and `width`.
        """
        return knowledge.more_labels(self._contrast)

    def concerns(self, quote: bool = True) -> list[str]:
        """List what a reader must know before using the estimate.

        Parameters
        ----------
        quote : bool, default True
            Whether to name phrases. Leave them out of anything that is logged.

        Returns
        -------
        list of str
        """
        return list(find_concerns(self._contrast, self, quote))

    def plot(self, kind: str = "overlap") -> Figure:
        """Draw one of the diagnostics.

        Parameters
        ----------
        kind : {"overlap", "weights", "balance", "estimators", "fit", "stability"}
            Which one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from dowhy_text.results import plots

        check_choice("kind", kind, PLOTS)
        return getattr(plots, f"plot_{kind}")(self)

    def __repr__(self) -> str:
        arms = " and ".join(
            f"{arm.effective_size:,.0f} of {arm.rows:,} rows in arm {arm.Index}"
            for arm in self.weights.itertuples()
        )
        return (
            f"Effective sample size {arms}; {self.extreme_propensity_share:.1%} of propensities "
            f"outside [{EXTREME}, {1 - EXTREME}]"
        )
