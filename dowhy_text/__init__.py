"""Causal effects when the confounders are in free text.

Importing this package registers the estimators "backdoor.catr", "backdoor.ctam" and
"backdoor.text_econml" with DoWhy, and the refuters "residual_hsic" and "negative_control". Start
with `help(CATREstimator)` for the options, and `help(TextEstimate)` for the results.
"""

import lazy_loader

from dowhy_text.integrations.dowhy.registry import register_short_names

__version__ = "0.3.0"
# The public names are in __init__.pyi. Each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_short_names()
