"""Causal effects when the confounders are in free text.

Importing this package registers "backdoor.catr", "backdoor.ctam", "backdoor.text_econml" and the
"residual_hsic" refuter with DoWhy. Everything else is imported when first used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dowhy_text.integrations.dowhy.registry import register_short_names

if TYPE_CHECKING:
    from dowhy_text import datasets
    from dowhy_text.inputs.notes import collect_notes
    from dowhy_text.integrations.dowhy.econml_estimator import TextEconMLEstimator
    from dowhy_text.integrations.dowhy.estimator import CATREstimator, CTAMEstimator
    from dowhy_text.integrations.dowhy.refuter import refute_residual_hsic
    from dowhy_text.integrations.econml.explain import explain
    from dowhy_text.integrations.econml.models import nuisance_models
    from dowhy_text.integrations.phrase_features import PhraseFeatures, discover_phrases
    from dowhy_text.integrations.scikit_learn import TextClassifier, TextRegressor
    from dowhy_text.methods.catr import CATR
    from dowhy_text.methods.ctam import CTAM
    from dowhy_text.results.audit import residual_hsic_test
    from dowhy_text.storage.fitted_model import FittedModel
    from dowhy_text.storage.loading import load

__version__ = "0.2.0"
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
    "collect_notes",
    "datasets",
    "discover_phrases",
    "explain",
    "load",
    "nuisance_models",
    "refute_residual_hsic",
    "residual_hsic_test",
]

_HOMES = {
    "inputs.notes": ("collect_notes",),
    "integrations.dowhy.econml_estimator": ("TextEconMLEstimator",),
    "integrations.dowhy.estimator": ("CATREstimator", "CTAMEstimator"),
    "integrations.dowhy.refuter": ("refute_residual_hsic",),
    "integrations.econml.explain": ("explain",),
    "integrations.econml.models": ("nuisance_models",),
    "integrations.phrase_features": ("PhraseFeatures", "discover_phrases"),
    "integrations.scikit_learn": ("TextClassifier", "TextRegressor"),
    "methods.catr": ("CATR",),
    "methods.ctam": ("CTAM",),
    "results.audit": ("residual_hsic_test",),
    "storage.fitted_model": ("FittedModel",),
    "storage.loading": ("load",),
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
