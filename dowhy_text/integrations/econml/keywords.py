"""The way in for an EconML user."""

from typing import Literal
from uuid import uuid4

from sklearn.base import BaseEstimator, clone

from dowhy_text.integrations.econml import models
from dowhy_text.methods.base import Method
from dowhy_text.methods.catr import CATR
from dowhy_text.options import check_choice


def nuisance_models(
    method: Method | None = None,
    *,
    family: Literal["dr", "dml"] = "dr",
    discrete_outcome: bool = False,
) -> dict[str, BaseEstimator]:
    """Make the two nuisance models of an EconML learner, which one joint fit a fold serves.

    Parameters
    ----------
    method : CATR or CTAM, default CATR()
        How the text is read. Put the text in the learner's `W`.
    family : {"dr", "dml"}
        "dr" is for the DR learners and policies. "dml" is for LinearDML and CausalForestDML,
        whose treatment can also be continuous.
    discrete_outcome : bool, default False
        As on the learner.

    Returns
    -------
    dict
        The learner's two keywords, to pass with `**`.

    Examples
    --------
    >>> from econml.dr import LinearDRLearner
    >>> learner = LinearDRLearner(**nuisance_models(CATR()), cv=5, random_state=0)
    >>> round(learner.fit(frame.y, frame.t, W=frame[["note", "age"]]).ate())
    1
    """
    check_choice("family", family, ("dr", "dml"))
    method = CATR() if method is None else method
    if not isinstance(method, Method):
        raise ValueError("Pass an instance, as in nuisance_models(CATR()) or CTAM().")
    if method.get_params().get("caliper") or method.get_params().get("n_neighbors"):
        raise ValueError(
            "EconML does not match: drop caliper and n_neighbors, or use backdoor.ctam."
        )
    kind = models.OutcomeClassifier if discrete_outcome else models.OutcomeRegressor
    outcome = kind(clone(method), pair := uuid4().hex)
    if family == "dr":
        return {"model_propensity": models.PropensityModel(pair), "model_regression": outcome}
    return {"model_t": models.TreatmentModel(pair), "model_y": outcome}
