"""A phrase's key, and the label that people read.

A key is the phrase's words, then "|" before each setting that it must stand in: "fever|negated".
A number's key has "#" in place of the number: "lactate #". It may also say how a document's values
are summarised: "lactate #|summary last".
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from dowhy_text.text.timeline import FINAL
from dowhy_text.text.tokens import join_words, words_of

NUMBER, SUMMARY = "#", "summary "
_SHOWN_NUMBER = "[number]"
# How each kind of setting reads, around its cue.
_WORDING = {
    "behind": "just after {}",
    "ahead": "just before {}",
    "following": "after {} in its line",
    "preceding": "before {} in its line",
    "after": "after {}",
    "before": "before {}",
    "under": "under {}",
}
# The settings that have no cue: whole ones first, and then kinds with a number.
_CUELESS = {
    "negated": "negated",
    "affirmed": "affirmed",
    FINAL: "at its last mention",
    "latest 1": "in the latest note",
    "earliest 1": "in the first note",
    "within 1": "in the last day",
    "summary first": "first value",
    "summary last": "last value",
    "summary previous": "last value but one",
    "summary max": "highest value",
    "summary min": "lowest value",
    "summary mean": "mean value",
    "summary change": "change from first to last",
    "summary step": "latest change",
    "summary slope": "change for each day",
    "column {}": "column {}",
    "within {}": "in the last {} days",
    "over {}": "over {} days before",
    "latest {}": "in the latest {} notes",
    "earliest {}": "in the first {} notes",
}
_AMOUNT = r"\d+(?:\.\d+)?"
_CUES = r'"[^" ]+"(?: until "[^" ]+")?'
_CUED = "|".join(wording.format(_CUES) for wording in _WORDING.values())
_PLAIN = "|".join(wording.format(_AMOUNT) for wording in _CUELESS.values())
_SETTING = re.compile(rf"(?:{_PLAIN}|(?:not )?(?:{_CUED}))(?=,|\)|$)")
_NUMBER_LABEL = re.compile(r"[^#|\s]+ #(?: #)?|# [^|\s]+(?: [^#|\s]+)?")  # see text/numbers.py


def split_key(key: str) -> tuple[list[str], list[str]]:
    """The words, and the settings."""
    words, *settings = key.split("|")
    return words.split(), settings


def is_number(key: str) -> bool:
    return NUMBER in split_key(key)[0]


def cues_of(key: str) -> list[str]:
    settings = (setting.removeprefix("not ").split() for setting in split_key(key)[1])
    return [cue for kind, *cues in settings if kind in _WORDING for cue in cues[::2]]


def respelt(key: str, spell: Callable[[str], str]) -> str:
    """The key with each of its words and cues in another spelling."""
    words, settings = split_key(key)
    parts = [" ".join(word if word == NUMBER else spell(word) for word in words)]
    for setting in settings:
        terms = setting.split()
        first_cue = 2 if terms[0] == "not" else 1
        if terms[first_cue - 1] in _WORDING:
            terms[first_cue::2] = map(spell, terms[first_cue::2])
        parts.append(" ".join(terms))
    return "|".join(parts)


def with_ending(key: str, ending: str) -> str:
    """The key in some more settings, each named once."""
    words, *settings = (key + ending).split("|")
    return "|".join([words, *dict.fromkeys(settings)])


def label_of_key(key: str, spell: Callable[[str], str]) -> str:
    """As in `fever (not after "denies")`. `spell` gives a word as it was written."""

    def shown(setting: str) -> str:
        denied = "not " if setting.startswith("not ") else ""
        kind, *cues = setting.removeprefix(denied).split()
        if setting == "not negated":
            return "affirmed"
        if kind not in _WORDING:
            return _CUELESS.get(setting) or _CUELESS[f"{kind} {{}}"].format(*cues)
        return denied + _WORDING[kind].format(" until ".join(f'"{spell(c)}"' for c in cues[::2]))

    words, settings = split_key(key)
    phrase = join_words([_SHOWN_NUMBER if word == NUMBER else spell(word) for word in words])
    return f"{phrase} ({', '.join(map(shown, settings))})" if settings else phrase


def key_of_label(label: str) -> str:
    marked = re.fullmatch(rf"(.+) \(((?:(?:{_SETTING.pattern})(?:, )?)+)\)", label)
    parts = (marked[1] if marked else label).split(_SHOWN_NUMBER)
    words = f" {NUMBER} ".join(" ".join(words_of(part)) for part in parts)
    settings = map(_setting_of, _SETTING.findall(marked[2] if marked else ""))
    return "|".join([" ".join(words.split()), *settings])


def terms_of(terms: str | Iterable[str] | None, option: str) -> list[str]:
    """What the user gave to `include` or `exclude`, as a list."""
    listed = [] if terms is None else [terms] if isinstance(terms, str) else terms
    if not isinstance(listed, Iterable) or hasattr(listed, "columns"):
        raise ValueError(f"{option} takes a list of phrases, such as rationale.top().phrase.")
    return list(listed)


def key_of_term(term: object, option: str) -> str:
    """As `key_of_label`, for what the user typed."""
    key = key_of_label(term.strip()) if isinstance(term, str) else ""
    if not split_key(key)[0]:
        raise ValueError(f"{option} takes words and phrases, but holds {term!r}.")
    if is_number(key) and not _NUMBER_LABEL.fullmatch(key.partition("|")[0]):
        raise ValueError(
            f"{option} holds {term!r}, but a number is named by one word before it or up to two "
            'after it, as in "lactate [number]" and "[number] year old".'
        )
    return key


def _setting_of(shown: str) -> str:
    denied = "not " if shown.startswith("not ") else ""
    for kind, wording in _WORDING.items():
        if re.fullmatch(wording.format(_CUES), shown.removeprefix(denied)):
            cues = ("".join(words_of(cue)) for cue in re.findall('"(.+?)"', shown))
            return f"{denied}{kind} {' until '.join(cues)}"
    return next(
        setting.format(*found.groups())
        for setting, wording in _CUELESS.items()
        if (found := re.fullmatch(wording.format(f"({_AMOUNT})"), shown))
    )
