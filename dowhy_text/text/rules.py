"""How text is read. A saved model carries these rules, so changing them cannot change it."""

from __future__ import annotations

from dataclasses import dataclass

from dowhy_text.stored import stored
from dowhy_text.text.encoders import EncoderId

COLUMN_BREAK = "\x01"  # stands between the texts of one row's several columns
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


@stored("text rules")
@dataclass(frozen=True)
class TextRules:
    token: str  # a verbose pattern for the `regex` package, which ignores case
    pauses: str  # tokens that end a phrase
    stops: str  # tokens that also end a sentence
    negators: tuple[str, ...]
    negating_endings: tuple[str, ...]
    contrasts: tuple[str, ...]  # words that end a negation
    negation_reach: int  # in tokens
    shortest_relative: int  # letters that a word needs to belong to a family


RULES = TextRules(
    token=rf"""[{UNSPACED_SCRIPTS}]\p{{M}}*         # scripts without spaces: a character each
    | [\p{{Katakana}}ー]+
    | [a-z]+n['’]t\b
    | \d+(?:[.,]\d+)+
    | [[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}\p{{Katakana}}\ufe0f]]+
    | [\p{{So}}.,;:!?、。\x01]""",
    pauses=",、",
    stops=".;:!?。",
    negators=(
        "no", "not", "without", "never", "neither", "nor", "cannot", "denies", "denied", "absence",
        "nicht", "kein", "keine", "keinen", "keinem", "keiner", "ohne", "nie",
        "pas", "sans", "aucun", "aucune", "sin", "ni", "nunca", "senza", "nao", "sem",
        "geen", "niet", "zonder", "不", "无", "無", "没", "未", "否",
    ),
    negating_endings=("n't",),
    contrasts=(
        "but", "however", "although", "aber", "sondern", "jedoch", "mais", "pero", "maar", "但",
    ),
    negation_reach=6,
    shortest_relative=5,
)  # fmt: skip


@stored("reading")
@dataclass(frozen=True)
class Reading:
    """Everything that decides what becomes of a document."""

    encoder: EncoderId
    exclude: tuple[str, ...] = ()
    device: str = "auto"
    cache_dir: str | None = None
    rules: TextRules = RULES
