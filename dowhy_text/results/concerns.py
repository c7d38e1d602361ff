"""What a reader must know before using an estimate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.results.giveaways import describe_giveaways, describe_never_treated
from dowhy_text.results.knowledge import knowledge_concerns

if TYPE_CHECKING:
    from dowhy_text.results.diagnostics import Diagnostics

# Below the first effective size, an arm's mean is too far from normal for the interval. Below
# the second it is only thin, which needs saying if the number of rows suggests otherwise.
TINY_ARM, THIN_ARM, THIN_SHARE = 30, 100, 0.1
NOTABLE_SHARE = 0.05  # of the target: with more extrapolated, the reader is told


def _of_support(contrast: Contrast, diagnostics: Diagnostics, quote: bool) -> Iterator[str]:
    if contrast.share_without_overlap > NOTABLE_SHARE:
        yield (
            f"{contrast.share_without_overlap:.0%} of the target's rows have almost no "
            "counterpart in the other arm, so their effect is extrapolated. If several rows "
            "belong to one patient, name them with groups=."
        )
    limit = np.clip(THIN_SHARE * diagnostics.weights.rows.sum(), TINY_ARM, THIN_ARM)
    for arm, size in diagnostics.weights.effective_size.items():
        if size < limit:
            yield (
                f"Arm {arm!r} has an effective sample size of {size:,.0f}, so a few rows decide "
                "the estimate and its interval may be too narrow. Add rows to that arm, or choose "
                "target_units that are more like it."
            )
    if len(worst := diagnostics._unbalanced.nlargest(5)):
        named = ", ".join(map('"{}"'.format, worst.index))
        yield (
            f"After weighting, the arms still differ by up to {worst.max():.2f} standard "
            f"deviations: {named if quote else 'see diagnostics.balance and word_balance'}. Only "
            "an outcome model can make up for that. Choose target_units for which both arms are "
            "common."
        )
    share, in_words = contrast.sample.outcome.never_observed(contrast.pair, contrast.members)
    if share > NOTABLE_SHARE:
        yield f"Note that {in_words}. {contrast.sample.outcome.cure}."
    if contrast.n_clusters == 1:
        yield (
            "The target lies within one of the groups, so its error cannot be estimated and "
            "its interval is infinite. Choose target_units that span several groups."
        )


def find_concerns(contrast: Contrast, diagnostics: Diagnostics, quote: bool) -> Iterator[str]:
    giveaways, never_treated = diagnostics.giveaways, diagnostics.never_treated
    if contrast.violation:
        yield contrast.violation.message(giveaways.empty and not never_treated.empty)
    yield from describe_giveaways(giveaways, quote) + describe_never_treated(never_treated, quote)
    if not contrast.violation:
        yield from _of_support(contrast, diagnostics, quote)
    yield from knowledge_concerns(contrast)
    shown, plain = contrast.inference, contrast.without_extrapolation.inference
    if abs(contrast.extrapolated) > plain.std_error:
        low, high = plain.interval()
        yield (
            "The estimate rests on extrapolation. The text says more about the outcome than "
            "the models could learn from these rows, so the bias that they leave was estimated "
            f"and removed. With that, the effect is {shown.value:.3g}. Without it, it is "
            f"{plain.value:.3g} ({100 * plain.level:g}% interval {low:.3g} to {high:.3g}), "
            "which leaves that bias in."
        )
    if contrast.left_out.any():
        yield (
            f"The caliper left out {contrast.left_out.sum():,} rows (matches.left_out). The "
            f"estimate is the effect on the other {np.count_nonzero(contrast.members):,}."
        )
