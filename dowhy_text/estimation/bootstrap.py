"""An estimate's error from refits on resampled rows, or on resampled groups if there are any."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dowhy_text.arrays import Array, tally
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import cross_fit
from dowhy_text.stats.scores import Inference


class Bootstrap:
    """Each refit is made once, however many intervals and tests ask for it."""

    def __init__(self, contrast: Contrast, n_jobs: int | None) -> None:
        self._contrast, self._n_jobs = contrast, n_jobs
        self._rng = np.random.default_rng(contrast.fit.method.random_state)
        self._values: dict[float, list[float]] = {}  # by the size of the resamples

    def _resample(self, fraction: float) -> Array:
        study = self._contrast.fit.study
        rows = np.arange(len(study.sample))
        groups = rows if study.groups is None else study.groups
        n_groups = int(groups.max()) + 1
        drawn = self._rng.integers(n_groups, size=int(fraction * n_groups))
        return tally(groups, rows, (n_groups, len(rows)))[drawn].indices

    def _refit(self, rows: Array) -> float:
        fit, estimand = self._contrast.fit, self._contrast.estimand
        sample = fit.study.sample.take(rows)
        sample = replace(sample, units=np.unique(sample.units, return_inverse=True)[1])
        study = replace(fit.study, sample=sample)
        if study.groups is not None:
            study = replace(study, groups=np.unique_inverse(study.groups[rows]).inverse_indices)
        refit = cross_fit(study, fit.method, fit.n_folds, 1, self._n_jobs, progress=False)
        estimand = replace(estimand, membership=estimand.membership[rows])
        return replace(self._contrast, fit=refit, estimand=estimand).score.value

    def inference(self, count: int, fraction: float) -> Inference:
        """From `count` resamples, each of a `fraction` of the data."""
        contrast, values = self._contrast, self._values.setdefault(fraction, [])
        if np.isinf(contrast.inference.std_error):  # not identified, or all in one group
            return contrast.inference
        while len(values) < count:
            values.append(self._refit(self._resample(fraction)))
        spread = np.std(values[:count], ddof=1) * np.sqrt(fraction)
        # No resample holds an event that the data lack.
        error = np.linalg.norm([spread, contrast.allowance, *contrast.unseen_event_errors])
        return replace(contrast.inference, std_error=float(error))
