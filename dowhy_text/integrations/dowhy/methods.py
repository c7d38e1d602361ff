"""CATR and CTAM under DoWhy's names, with the options that all our estimators share."""

from dowhy_text.integrations.dowhy.estimator import TextEstimator
from dowhy_text.methods.catr import CATR
from dowhy_text.methods.ctam import CTAM


class CATREstimator(TextEstimator):
    """The estimator behind `method_name="backdoor.catr"`: token selection, then AIPW.

    Its `method_params` are the keywords of `CATR`, and those below. It gives a `TextEstimate`.

    Parameters
    ----------
    identified_estimand : dowhy.causal_identifier.IdentifiedEstimand
        From `identify_effect`. DoWhy passes it.
    n_folds : int, default 5
        Folds of the cross-fitting.
    n_repeats : int or "auto", default "auto"
        How often to cross-fit. "auto" is once, or up to 5 times if an arm is small.
    groups : column, Series or array, optional
        Rows of one group, such as a patient, share a fold, and errors are cluster-robust.
    sample_weight : column, Series or array, optional
        Survey weights.
    event : column, Series or array, optional
        Makes the outcome a time. It is True or 1 where the event was seen, and 0 where the time
        is censored. The effect is then a difference in restricted mean survival.
    cause : int, optional
        For competing risks: the value of `event` that is of interest. Its other values but 0
        compete with it. The effect is then a difference in restricted mean time lost.
    horizon : float or timedelta, optional
        With `event`: the time up to which the arms are compared.
    time_unit : str, optional
        With `event`: the unit's name, such as "months", for the summary and the report.
    missing_outcome : None or "at_random"
        "at_random" allows for missing outcomes, which are otherwise an error.
    score : {"aipw", "ipw", "or"}, default "aipw"
        How the nuisance models' predictions become an effect.
    n_jobs : int, optional
        Worker processes for the folds, in place of threads.
    progress : bool, default True
        Show bars for work that passes three seconds.

    Examples
    --------
    >>> frame = make_notes(500).frame
    >>> model = CausalModel(frame, "t", "y", common_causes=["note", "age", "site"])
    >>> estimate = model.estimate_effect(model.identify_effect(), "backdoor.catr")
    >>> round(estimate.value)
    1
    """

    method_class = CATR


class CTAMEstimator(TextEstimator):
    """The estimator behind `method_name="backdoor.ctam"`: a representation, then matching.

    Its `method_params` are the keywords of `CTAM`, and those of `CATREstimator`. The default
    `score` is "matching". It gives a `TextEstimate`, which has `matches`.

    Parameters
    ----------
    identified_estimand : dowhy.causal_identifier.IdentifiedEstimand
        From `identify_effect`. DoWhy passes it.

    Examples
    --------
    >>> matched = model.estimate_effect(estimand, "backdoor.ctam")
    >>> len(matched.matches.pairs())
    500
    """

    method_class = CTAM
