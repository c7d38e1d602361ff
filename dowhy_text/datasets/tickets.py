"""Synthetic support tickets."""

from __future__ import annotations

import numpy as np
import pandas as pd

from dowhy_text.datasets.simulation import Simulation, draw
from dowhy_text.options import check_integer

_BILLING = ["I was overcharged this month.", "The invoice is wrong.", "I am owed a refund."]
_TECHNICAL = ["The app crashes.", "I cannot log in.", "The export is slow.", "Sync has stopped."]
_ANGRY = ["This is unacceptable.", "I am going to cancel.", "I am furious."]
_CALM = ["Thanks in advance.", "No hurry.", "Any advice is welcome.", "Kind regards."]
_DETAILS = [
    "We have been customers for years.", "It began last week.", "A screenshot is attached.",
    "My colleague sees it too.", "I have read the help page.", "Please reply by email.",
    "Our account is in my name.", "We have two offices.", "I wrote about this before.",
]  # fmt: skip


def make_tickets(n: int = 4000, *, random_state: int | None = 0) -> Simulation:
    """Write support tickets ("ticket"), with each customer's "tenure" in years.

    The treatment "t" is a call back, and the outcome "y" is the next year's margin, in hundreds.
    Angry customers are called more often, and spend less. A call adds 1.2 after a billing problem,
    and 0.1 after a technical one.

    Parameters
    ----------
    n : int, default 4000
        The number of tickets.
    random_state : int or None, default 0
        Seeds the tickets and the draws.

    Returns
    -------
    Simulation

    Examples
    --------
    >>> make_tickets(100).confounders
    ['ticket', 'tenure']
    """
    check_integer("n", n, 1)
    rng = np.random.default_rng(random_state)
    billing, angry = rng.random((2, n)) < [[0.35], [0.3]]
    problems = np.where(billing, rng.choice(_BILLING, n), rng.choice(_TECHNICAL, n))
    closings = np.where(angry, rng.choice(_ANGRY, n), rng.choice(_CALM, n))
    tickets = [
        " ".join([problem, *rng.choice(_DETAILS, 3, replace=False), closing])
        for problem, closing in zip(problems, closings, strict=True)
    ]
    tenure = rng.gamma(2, 2, n).round(1)
    covariates = pd.DataFrame({"ticket": tickets, "tenure": tenure})
    baseline, effects = 5 - 2 * angry - 0.5 * billing + 0.1 * tenure, np.where(billing, 1.2, 0.1)
    phrases = ["unacceptable", "cancel", "furious", "overcharged", "invoice", "refund"]
    return draw(
        covariates, phrases, 1.8 * angry + 0.5 * billing, baseline, effects, 0.4, False, rng
    )
