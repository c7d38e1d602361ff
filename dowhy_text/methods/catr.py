"""CATR: its options, and its recipe."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dowhy_text.estimation.nuisances import Choices, Nuisances
from dowhy_text.inputs.sample import Sample
from dowhy_text.methods.base import Method
from dowhy_text.methods.pipeline import train_pipeline
from dowhy_text.methods.stages import Settings
from dowhy_text.options import check_number


@dataclass(kw_only=True, eq=False, repr=False)
class CATR(Method):
    """Confounding-aware token rationalization (Zhang and Cai): select words, then weight.

    In DoWhy, these keywords go in `method_params`. Elsewhere, pass an instance.

    Parameters
    ----------
    text : column, list of columns, "auto" or None, default "auto"
        Where the free text is. "auto" takes the one obvious column; None means tabular only.
    encoder : str or path, default MiniLM
        A Hugging Face model name, a local folder, or a GloVe-format file.
    include, exclude : list of str, optional
        Words, phrases and labels from the rationale that the model must use, or may not.
    validated : column or list of columns, optional
        Confounders that are known only in a sample of the rows, such as reviewed charts, and are
        missing in the rest. The sample then shows the bias that the text leaves.
    validation_probability : column, Series or array, optional
        Each row's chance of being in that sample, if it was not the same for all.
    embeddings : column or list of columns, optional
        Your own vectors, beside the text or in place of it: one column of arrays, or many of
        numbers. The encoder then does not read unless `contextual=True`.
    propensity : float, column or dict, optional
        The known chance of treatment, as in a trial. Unless the arms are 0 and 1 or equally
        likely, give a dict with one for each arm.
    learner : scikit-learn regressor, or a (regressor, classifier) pair, optional
        Joins the models of the outcome, and of the treatment, as far as held-out loss wants it.
    contextual : "auto", True or False, default "auto"
        Whether the encoder reads the documents. "auto" runs it if the phrases leave evidence.
    fine_tune : bool, default False
        Also train the encoder's layers, in each fold.
    cache_dir : path, optional
        A folder in which to keep the encoder's states between runs.
    device : "auto", "cpu", "cuda" or "cuda:N", default "auto"
        Where the encoder and the networks run.
    random_state : int or None, default 0
        Seeds the folds and the training. None draws anew each time.
    preset : None or "paper"
        "paper" trains only the paper's network, on its objective, and bootstraps the errors.
    hsic_weight, sparsity_weight : float, default 1
        The weights of the residual-HSIC and sparsity terms.
    token_budget : float, optional
        The prior share of open gates on the encoder's states, for a KL term. None means 0.12, and
        the mean gate as the penalty under the paper preset.

    Examples
    --------
    >>> CATR(text="note", exclude=["discharged"])
    CATR(exclude=['discharged'], text='note')
    """

    hsic_weight: float = 1.0
    sparsity_weight: float = 1.0
    token_budget: float | None = None

    def validate(self) -> None:
        check_number("hsic_weight", self.hsic_weight)
        check_number("sparsity_weight", self.sparsity_weight, positive=self.preset is None)
        if self.token_budget is not None:
            check_number("token_budget", self.token_budget, positive=True, below=1)
        super().validate()
        if self.token_budget is not None and not (self.contextual or self.preset):
            raise ValueError("token_budget has no use with contextual=False. Drop one of the two.")
        if self.preset and self.text is None:
            raise ValueError('preset="paper" needs a text column, not text=None.')

    def settings(self) -> Settings:
        return replace(
            super().settings(),
            hsic_weight=self.hsic_weight,
            sparsity_weight=self.sparsity_weight,
            token_budget=self.token_budget,
        )

    def prepare(self, sample: Sample, n_jobs: int | None, progress: bool) -> Self:
        if self.preset and sample.covariates.corpus is not None:
            sample.covariates.corpus.states.encode_all(n_jobs, progress)
        return super().prepare(sample, n_jobs, progress)

    def _train(
        self, sample: Sample, device: Any, rng: np.random.Generator
    ) -> tuple[Nuisances, Choices]:
        if self.preset is None:
            return train_pipeline(sample, self.settings(), device, rng)
        from dowhy_text.methods.catr_network import train_token_model
        from dowhy_text.neural.objective import Penalties

        penalties = Penalties(self.hsic_weight, self.sparsity_weight, self.token_budget)
        model, findings = train_token_model(sample, penalties, device, rng)
        return model, Choices(findings)
