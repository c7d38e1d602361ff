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
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.identification import never_seen, not_identified, share_unseen
from dowhy_text.options import check_choice
from dowhy_text.results.common_phrases import CommonPhrases
from dowhy_text.results.giveaways import (
    describe_giveaways,
    describe_never_treated,
    find_giveaways,
    split_never_treated,
)
from dowhy_text.results.phrase_tables import rows_with
from dowhy_text.results.rationale import Rationale
from dowhy_text.results.table_one import outcomes_by_arm, table_one
from dowhy_text.stats.balance import chance_of_difference, standardised_differences
from dowhy_text.stats.scores import effective_size
from dowhy_text.text.keys import key_of_label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXTREME = 0.03
N_WORDS, N_UNBALANCED = 20, 8
# Below the first effective size, an arm's mean is too far from normal for the interval. Below
# the second it is only thin, which needs saying if the number of rows suggests otherwise.
TINY_ARM, THIN_ARM, THIN_SHARE = 30, 100, 0.1
IMBALANCE = 0.25  # the usual limit for trusting a regression to mend the rest (Rubin, 2001)
BALANCE_LEVEL = 0.05  # for all columns together
FEW_OF_TARGET = 0.02  # so few rows without counterparts can hardly move the average
NOTABLE_SHARE = 0.05  # of the target: with more extrapolated, the reader is told
PLOTS = ("overlap", "weights", "balance", "estimators", "fit", "stability")


class Diagnostics:
    """Tables, each computed when first read. All rest on out-of-fold predictions."""

    def __init__(self, contrast: Contrast, rationale: Rationale) -> None:
        self._contrast, self._rationale, self.level = contrast, rationale, contrast.level
        self._study, self._predictions = contrast.fit.study, contrast.fit.predictions
        self._compared = contrast.estimand.compared(self._study.sample)
        arms = contrast.compared_rows
        self._before = np.column_stack([*arms.values()]) * self._compared[:, None]
        self._in_arm, self._arms = self._before > 0, pd.Index([*arms], name="arm")

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's arm, fold, propensity for the treated arm, predictions and weight.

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
        """The share of rows with a propensity outside [0.03, 0.97]."""
        return float(self._extreme @ self._compared / (self._compared.sum() or np.nan))

    @property
    def effective_sample_size(self) -> float:
        """The two arms' effective sample sizes, added."""
        return float(self.weights.effective_size.sum())

    @cached_property
    def overlap(self) -> pd.DataFrame:
        """The propensity for the treated arm, among the rows of each arm."""
        propensity, levels = self.rows.propensity.to_numpy(), [0, 0.05, 0.5, 0.95, 1]
        rows = np.full((2, len(levels) + 1), np.nan)
        for arm in np.flatnonzero(self._in_arm.any(axis=0)):
            own = self._in_arm[:, arm]
            weights = self._compared[own]
            rows[arm, :-1] = np.quantile(
                propensity[own], levels, weights=weights, method="inverted_cdf"
            )
            rows[arm, -1] = np.average(self._extreme[own], weights=weights)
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

    def _balance(self, values: Array, names: pd.Index) -> pd.DataFrame:
        differences = standardised_differences(values, self._before, self._contrast.weights)
        return pd.DataFrame(differences, names, ["before", "after"])

    @cached_property
    def balance(self) -> pd.DataFrame:
        """Standardised mean differences of the tabular columns."""
        covariates = self._study.sample.covariates
        return self._balance(covariates.table, pd.Index(covariates.names, name="column"))

    @cached_property
    def _common_phrases(self) -> CommonPhrases:
        return CommonPhrases(self._study, self._contrast.weights)

    @cached_property
    def phrase_balance(self) -> pd.DataFrame:
        """Standardised mean differences of every common phrase, selected or not.

        The worst after weighting come first. `beyond_chance` marks those that still differ, at a
        false discovery rate of 5%. A phrase is common if 1% of the rows have it, and 20 groups.
        """
        phrases = self._common_phrases
        table = self._balance(phrases.present, pd.Index(phrases.labels(), name="phrase"))
        table["documents"] = phrases.present.sum(axis=0).astype(int)
        table["beyond_chance"] = phrases.beyond_chance
        return table.iloc[np.argsort(-np.abs(phrases.z_scores), kind="stable")]

    def _with_unbalanced(self, keys: pd.Index) -> list[str]:
        """The top phrases alone would look balanced, as they are what the weights were made for."""
        return list(dict.fromkeys([*keys, *self._common_phrases.worst(N_UNBALANCED)]))

    def _balance_of_phrases(self, keys: list[str]) -> pd.DataFrame:
        if (corpus := self._study.corpus) is None or not keys:
            return self._balance(np.zeros((len(self._in_arm), 0)), pd.Index([], name="phrase"))
        labels = pd.Index([corpus.label(key) for key in keys], name="phrase")
        return self._balance(rows_with(self._study, keys).toarray(), labels)

    @cached_property
    def word_balance(self) -> pd.DataFrame:
        """Standardised mean differences of the top phrases, and of the worst of the others."""
        keys = self._with_unbalanced(self._rationale.notable(N_WORDS).index)
        return self._balance_of_phrases(keys)

    @cached_property
    def table_one(self) -> pd.DataFrame:
        """The columns and phrases by arm, before and after weighting, in their own units."""
        keys = self._with_unbalanced(self._rationale.notable(N_WORDS, consistent=True).index)
        return table_one(self._study, keys, self._before, self._contrast.weights)

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """Each arm's events and risk, or its mean outcome, as observed and after weighting."""
        return outcomes_by_arm(self._study, self._arms, self._before, self._contrast.weights)

    @cached_property
    def _top_phrases(self) -> Array:
        keys = self._rationale.notable(N_WORDS).index.tolist()
        return rows_with(self._study, keys).toarray() if keys else np.zeros((len(self._in_arm), 0))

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
        treated, weights = self._contrast.pair[0], sample.weights
        arm_means = (weights * sample.y) @ sample.indicators / (weights @ sample.indicators)
        guesses = {
            "model": (propensity, sample.treatment.own(self._predictions.outcome)),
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
    def _one_sided(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        found = find_giveaways(self._study, self._contrast.fit.leaks)
        least = 0 if self._study.dosed else self._contrast.pair[1]
        return split_never_treated(self._study, found, least)

    @property
    def giveaways(self) -> pd.DataFrame:
        """Phrases that all but reveal the treatment or a binary outcome."""
        return self._one_sided[0]

    @cached_property
    def never_treated(self) -> pd.DataFrame:
        """Phrases that mark rows of the target which are almost always in the control arm."""
        found, members = self._one_sided[1], self._contrast.members
        if found.empty:
            return found
        inside = members @ rows_with(self._study, [*map(key_of_label, found.phrase)])
        return found[inside > FEW_OF_TARGET * members.sum()].reset_index(drop=True)

    def _thin_arms(self) -> list[str]:
        limit = np.clip(THIN_SHARE * self._in_arm.sum(), TINY_ARM, THIN_ARM)
        return [
            f"Arm {arm!r} has an effective sample size of {size:,.0f}, so a few rows decide the "
            "estimate and its interval may be too narrow. Add rows to that arm, or choose "
            "target_units that are more like it."
            for arm, size in self.weights.effective_size.items()
            if size < limit
        ]

    def _imbalance(self, quote: bool) -> list[str]:
        """Differences after weighting that are both large and beyond chance."""
        top = self._balance_of_phrases(self._rationale.notable(N_WORDS).index.tolist())
        after = pd.concat([self.balance.after, top.after]).abs()
        values = [*self._study.sample.covariates.table.T, *self._top_phrases.T]
        # Instruments are left unbalanced on purpose.
        large = (after > IMBALANCE) & ~after.index.isin(self._rationale.columns_set_aside)
        weights, groups = self._contrast.weights, self._study.groups
        places = [
            place
            for place in np.flatnonzero(large)
            if chance_of_difference(values[place], weights, groups) < BALANCE_LEVEL / len(after)
        ]
        if not places:
            return []
        worst = after.iloc[places].nlargest(5)
        named = ", ".join(map('"{}"'.format, worst.index))
        return [
            f"After weighting, the arms still differ by up to {worst.max():.2f} standard "
            f"deviations: {named if quote else 'see diagnostics.balance and word_balance'}. The "
            "estimate relies on the outcome model there. Choose target_units for which both arms "
            "are common."
        ]

    def concerns(self, quote: bool = True) -> list[str]:
        """What a reader must know before using the estimate. Only if `quote` are phrases named."""
        contrast, found = self._contrast, []
        if contrast.obstacle:
            explained = self.giveaways.empty and not self.never_treated.empty
            found.append(not_identified(contrast.obstacle, explained))
        found += describe_giveaways(self.giveaways, quote)
        found += describe_never_treated(self.never_treated, quote)
        if not contrast.obstacle and contrast.share_without_overlap > NOTABLE_SHARE:
            found.append(
                f"{contrast.share_without_overlap:.0%} of the target's rows have almost no "
                "counterpart in the other arm, so their effect is extrapolated. If several rows "
                "belong to one patient, name them with groups=."
            )
        if not contrast.obstacle:
            found += self._thin_arms() + self._imbalance(quote)
            unseen = share_unseen(contrast.sample, contrast.pair, contrast.members)
            if unseen > NOTABLE_SHARE:
                found.append(f"Note that {never_seen(contrast.sample, unseen)}.")
        if not contrast.obstacle and contrast.n_clusters == 1:
            found.append(
                "The target lies within one of the groups, so its error cannot be estimated and "
                "its interval is infinite. Choose target_units that span several groups."
            )
        shown, plain = contrast.inference, contrast.without_extrapolation.inference
        if abs(contrast.extrapolated) > plain.std_error:
            low, high = plain.interval()
            found.append(
                "The estimate rests on extrapolation. The text says more about the outcome than "
                "the models could learn from these rows, so the bias that they leave was estimated "
                f"and removed. With that, the effect is {shown.value:.3g}. Without it, it is "
                f"{plain.value:.3g} ({100 * self.level:g}% interval {low:.3g} to {high:.3g}), "
                "which leaves that bias in."
            )
        if contrast.left_out.any():
            found.append(
                f"The caliper left out {contrast.left_out.sum():,} rows (matches.left_out). The "
                f"estimate is the effect on the other {np.count_nonzero(contrast.members):,}."
            )
        return found

    def phrase_summary(self) -> str:
        """The balance over all common phrases, in a sentence; empty if there are none."""
        if not len(unbalanced := self._common_phrases.beyond_chance):
            return ""
        return (
            f"After weighting, {unbalanced.sum() or 'none'} of {len(unbalanced):,} common phrases, "
            "selected or not, differ between the arms by more than chance"
        )

    def plot(self, kind: str = "overlap") -> Figure:
        """One of "overlap", "weights", "balance", "estimators", "fit" and "stability"."""
        from dowhy_text.results import plots

        check_choice("kind", kind, PLOTS)
        return getattr(plots, f"plot_{kind}")(self)

    def __repr__(self) -> str:
        arms = " and ".join(
            f"{own.effective_size:,.0f} of {own.rows:,} rows in arm {own.Index}"
            for own in self.weights.itertuples()
        )
        return (
            f"Effective sample size {arms}; {self.extreme_propensity_share:.1%} of propensities "
            f"outside [{EXTREME}, {1 - EXTREME}]"
        )
