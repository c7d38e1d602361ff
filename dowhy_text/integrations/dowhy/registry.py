"""Make DoWhy's short method names resolve to this package."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# DoWhy imports a module of its own package and takes the class of that module's name.
_SHORT_NAMES = {
    "causal_estimators.catr_estimator": ("methods", "CATREstimator"),
    "causal_estimators.ctam_estimator": ("methods", "CTAMEstimator"),
    "causal_estimators.text_econml_estimator": ("econml_estimator", "TextEconMLEstimator"),
    "causal_refuters.residual_hsic": ("refuter", "ResidualHsic"),
    "causal_refuters.negative_control": ("refuter", "NegativeControl"),
}


class _Alias(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        short_name = self.__name__.removeprefix("dowhy.")
        if attribute != short_name.partition(".")[2].title().replace("_", ""):
            raise AttributeError(attribute)
        module, name = _SHORT_NAMES[short_name]
        return getattr(import_module(f"dowhy_text.integrations.dowhy.{module}"), name)


def register_short_names() -> None:
    for short_name in _SHORT_NAMES:
        sys.modules.setdefault(f"dowhy.{short_name}", _Alias(f"dowhy.{short_name}"))
