"""Whether the adjustment worked."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from dowhy_text.arrays import Array, Sparse
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.identification import not_identified
from dowhy_text.options import check_choice
from dowhy_text.results.giveaways import describe_giveaways, find_giveaways
from dowhy_text.results.phrase_tables import rows_with
from dowhy_text.results.rationale import Rationale
from dowhy_text.stats.balance import standardised_differences
from dowhy_text.stats.scores import effective_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXTREME = 0.03
N_WORDS = 20
PLOTS = ("overlap", "weights", "balance", "estimators", "fit", "stability")


class Diagnostics:
    """Tables, each computed when first read. All rest on out-of-fold predictions."""

    def __init__(self, contrast: Contrast, rationale: Rationale) -> None:
        self._contrast, self._rationale = contrast, rationale
        self._study, self._predictions = contrast.fit.study, contrast.fit.predictions
        self._in_arm = self._study.sample.indicators[:, contrast.pair]
        self._arms = pd.Index([self._study.arms.shown[arm] for arm in contrast.pair], name="arm")

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's arm, fold, propensity for the treated arm, predictions and weight."""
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
        """The share of rows with a propensity outside [0.03, 0.97]."""
        return float(self._extreme.mean())

    @property
    def effective_sample_size(self) -> float:
        """The two arms' effective sample sizes, added."""
        return float(self.weights.effective_size.sum())

    @cached_property
    def overlap(self) -> pd.DataFrame:
        """The propensity for the treated arm, among the rows of each arm."""
        masks, propensity = self._in_arm.T > 0, self.rows.propensity.to_numpy()
        rows = [
            [*np.quantile(propensity[m], [0, 0.05, 0.5, 0.95, 1]), self._extreme[m].mean()]
            for m in masks
        ]
        return pd.DataFrame(
            rows, self._arms, ["min", "5%", "median", "95%", "max", "extreme_share"]
        )

    @cached_property
    def weights(self) -> pd.DataFrame:
        weights = self._contrast.weights
        columns = {
            "rows": self._in_arm.sum(axis=0).astype(int),
            "effective_size": effective_size(weights),
            "largest_share": weights.max(axis=0) / (weights.sum(axis=0) + 1e-300),
        }
        return pd.DataFrame(columns, self._arms)

    def _balance(self, values: Array | Sparse, names: pd.Index) -> pd.DataFrame:
        differences = standardised_differences(values, self._in_arm, self._contrast.weights)
        return pd.DataFrame(differences, names, ["before", "after"])

    @cached_property
    def balance(self) -> pd.DataFrame:
        """Standardised mean differences of the tabular columns."""
        covariates = self._study.sample.covariates
        return self._balance(covariates.table, pd.Index(covariates.names, name="column"))

    @cached_property
    def word_balance(self) -> pd.DataFrame:
        """Standardised mean differences of the top phrases."""
        top = self._rationale.notable(N_WORDS)
        keys = top.index.tolist()
        values = rows_with(self._study, keys) if keys else np.zeros((len(self._in_arm), 0))
        return self._balance(values, pd.Index(top.phrase))

    @cached_property
    def estimators(self) -> pd.DataFrame:
        """Each way to turn the same nuisance predictions into an effect."""
        rows = {"unadjusted": self._contrast.unadjusted.row()}
        for name in reversed(self._contrast.fit.scorings):
            rows[name] = replace(self._contrast, score_name=name).inference.row()
        return pd.DataFrame(rows).T.rename_axis("estimator")

    @cached_property
    def fit(self) -> pd.DataFrame:
        """How well the nuisance models predict held-out rows, beside a guess from the arm alone."""
        sample, propensity = self._study.sample, self._predictions.propensity
        rows, treated = np.arange(len(sample)), self._contrast.pair[0]
        guesses = {
            "model": (propensity, self._predictions.outcome[rows, sample.arms]),
            "baseline": (
                np.tile(self._study.sample.shares, (len(sample), 1)),
                pd.Series(sample.y).groupby(sample.arms).transform("mean").to_numpy(),
            ),
        }
        columns = {
            name: {
                "treatment AUC": roc_auc_score(sample.arms == treated, chances[:, treated]),
                "treatment log loss": log_loss(sample.arms, chances),
                "outcome R²": r2_score(sample.y, outcome),
                "outcome RMSE": np.sqrt(np.mean((sample.y - outcome) ** 2)),
            }
            for name, (chances, outcome) in guesses.items()
        }
        return pd.DataFrame(columns).rename_axis("measure")

    @cached_property
    def _gated(self) -> pd.DataFrame:
        return self._rationale.notable(N_WORDS).query("channel != 'document'")

    @cached_property
    def stability(self) -> pd.DataFrame:
        """The gate of each top phrase in each fold."""
        columns = {
            f"fold {number + 1}": [gates.get(key, 0.0) for key in self._gated.index]
            for number, gates in enumerate(self._rationale.gates_by_fold)
        }
        return pd.DataFrame(columns, pd.Index(self._gated.phrase), dtype=float)

    @property
    def agreement(self) -> float:
        """The importance-weighted Jaccard overlap of two folds' phrases, averaged over pairs."""
        gates = self.stability.to_numpy().T * self._gated.importance.to_numpy()
        pairs = [
            (np.minimum(a, b).sum(), np.maximum(a, b).sum()) for a, b in combinations(gates, 2)
        ]
        return float(np.mean([both / either if either else 1.0 for both, either in pairs] or [1.0]))

    @cached_property
    def giveaways(self) -> pd.DataFrame:
        """Phrases that all but reveal the treatment or a binary outcome."""
        return find_giveaways(self._study, self._contrast.fit.leaks)

    def concerns(self, quote: bool = True) -> list[str]:
        """What a reader must know before using the estimate. Only if `quote` are phrases named."""
        contrast, found = self._contrast, []
        if contrast.obstacle:
            found.append(not_identified(contrast.obstacle))
        found += describe_giveaways(self.giveaways, quote)
        if not contrast.obstacle and contrast.share_without_overlap > 0.05:
            found.append(
                f"{contrast.share_without_overlap:.0%} of the target's rows have almost no "
                "counterpart in the other arm, so their effect is extrapolated. If several rows "
                "belong to one patient, name them with groups=."
            )
        if contrast.left_out.any():
            found.append(
                f"The caliper left out {contrast.left_out.sum():,} rows (matches.left_out). The "
                f"estimate is the effect on the other {np.count_nonzero(contrast.members):,}."
            )
        return found

    def plot(self, kind: str = "overlap") -> Figure:
        """One of "overlap", "weights", "balance", "estimators", "fit" and "stability"."""
        from dowhy_text.results import plots

        check_choice("kind", kind, PLOTS)
        return getattr(plots, f"plot_{kind}")(self)

    def __repr__(self) -> str:
        return (
            f"Effective sample size {self.effective_sample_size:,.0f} of "
            f"{self._in_arm.sum():,.0f} rows; {self.extreme_propensity_share:.1%} of propensities "
            f"outside [{EXTREME}, {1 - EXTREME}]"
        )
