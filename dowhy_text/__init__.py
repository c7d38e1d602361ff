"""Causal effects when the confounders are in free text.

Importing this package registers "backdoor.catr", "backdoor.ctam", "backdoor.text_econml" and the
"residual_hsic" refuter with DoWhy. Everything else is imported when first used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dowhy_text.integrations.registry import register_short_names

if TYPE_CHECKING:
    from dowhy_text import datasets
    from dowhy_text.estimation.audit import residual_hsic_test
    from dowhy_text.estimation.storage import FittedModel, load
    from dowhy_text.integrations.dowhy_econml import TextEconMLEstimator
    from dowhy_text.integrations.dowhy_estimator import CATREstimator, CTAMEstimator
    from dowhy_text.integrations.dowhy_refuter import refute_residual_hsic
    from dowhy_text.integrations.econml_explain import explain
    from dowhy_text.integrations.econml_models import nuisance_models
    from dowhy_text.integrations.phrase_features import PhraseFeatures, discover_phrases
    from dowhy_text.integrations.standalone import TextClassifier, TextRegressor
    from dowhy_text.methods import CATR, CTAM

__version__ = "0.1.0"
__all__ = [
    "CATR",
    "CTAM",
    "CATREstimator",
    "CTAMEstimator",
    "FittedModel",
    "PhraseFeatures",
    "TextClassifier",
    "TextEconMLEstimator",
    "TextRegressor",
    "datasets",
    "discover_phrases",
    "explain",
    "load",
    "nuisance_models",
    "refute_residual_hsic",
    "residual_hsic_test",
]

_HOMES = {
    "methods": ("CATR", "CTAM"),
    "estimation.audit": ("residual_hsic_test",),
    "estimation.storage": ("FittedModel", "load"),
    "integrations.dowhy_econml": ("TextEconMLEstimator",),
    "integrations.dowhy_estimator": ("CATREstimator", "CTAMEstimator"),
    "integrations.dowhy_refuter": ("refute_residual_hsic",),
    "integrations.econml_explain": ("explain",),
    "integrations.econml_models": ("nuisance_models",),
    "integrations.phrase_features": ("PhraseFeatures", "discover_phrases"),
    "integrations.standalone": ("TextClassifier", "TextRegressor"),
}


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module(f"{__name__}.datasets")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


register_short_names()
