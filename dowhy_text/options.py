"""Checks for option values, so that a mistake is reported before any work."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real


def suggestion(wrong: object, known: Iterable[object]) -> str:
    close = get_close_matches(str(wrong), [str(name) for name in known], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def refuse_unknown(given: Iterable[str], known: Collection[str], owner: str) -> None:
    for name in given:
        if name not in known:
            raise ValueError(
                f"{name!r} is not an option of {owner}.{suggestion(name, known)} The options are "
                f"{', '.join(known)}."
            )


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not one of {listed}.{suggestion(value, choices)}")


def check_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_number(name: str, value: object, positive: bool = False, below: float = math.inf) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < below or (positive and value == 0):
        limits = "above 0" if positive else "from 0"
        if below < math.inf:
            limits += f" and below {below}"
        raise ValueError(f"{name} must be a number {limits}, not {value!r}.")
