"""How text is read. A saved model carries these rules, so changing them cannot change it."""

from __future__ import annotations

from dataclasses import dataclass, field

from dowhy_text.stored import stored
from dowhy_text.text.encoders import EncoderId
from dowhy_text.text.hidden import Exclusions

COLUMN_BREAK = "\x01"  # stands between the texts of one row's several columns
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


@stored("text rules")
@dataclass(frozen=True)
class TextRules:
    repair: bool  # whether to undo HTML entities and mojibake
    token: str  # a verbose pattern for the `regex` package, on case-folded text
    marks: str  # a pattern for the tokens that are signs, and not words
    respellings: tuple[tuple[str, str], ...]  # within a token
    pauses: str  # tokens that end a phrase
    stops: str  # tokens that also end a sentence
    contrasts: tuple[str, ...]  # words that end a negation, and any other scope
    answer_marks: str  # tokens that end a negation only, as in "fever: no"
    negators: tuple[str, ...]
    negating_endings: tuple[str, ...]
    negation_reach: int  # in tokens, like the next three
    scope_reach: int  # from a cue
    label_reach: int  # from a word to the number that it labels
    heading_words: int
    shortest_relative: int  # letters that a word needs to belong to a family
    layout: bool = False  # whether to undo HTML and RTF, and pair a table's labels with its values
    shortest_copy: int = 0  # tokens that two dated notes must share to be read once; 0 for never


_LETTER = r"[\p{L}\p{N}\p{M}]"
# The negators are only a head start, for words too rare to show their own scope.
RULES = TextRules(
    repair=True,
    token=rf"""[{UNSPACED_SCRIPTS}]\p{{M}}*         # scripts without spaces: a character each
    | [\p{{Katakana}}ー]+
    | [a-z]+n['’]t\b
    | (?:(?<!{_LETTER}|[)%])[−–-])?\d+(?:[.,]\d+)*  # a number, apart from any unit
    | [{_LETTER}--[{UNSPACED_SCRIPTS}\p{{Katakana}}\ufe0f]]+
    | [:;]-?[()](?!{_LETTER}|[+−–-])                # a face
    | (?<!{_LETTER})[−–-] | [−–-](?!{_LETTER})      # a sign, but not a hyphen
    | [[\p{{So}}\p{{Sm}}\p{{Sc}}%*.,;:!?、。\x01]--[−]]""",
    marks=r"[:;]-?[()]|[\p{Sm}\p{Sc}%*:?!-]",
    respellings=(("'", ""), ("−", "-"), ("–", "-")),
    pauses=",、|",
    stops=".;。",
    contrasts=(
        "but", "however", "although", "aber", "sondern", "jedoch", "mais", "pero", "maar", "但",
        "!",
    ),
    answer_marks=":?",
    negators=(
        "no", "not", "without", "never", "neither", "nor", "cannot", "denies", "denied", "absence",
        "dont", "doesnt", "didnt", "isnt", "arent", "wasnt", "werent", "hasnt", "havent", "hadnt",
        "cant", "couldnt", "wont", "wouldnt", "shouldnt",
        "nicht", "kein", "keine", "keinen", "keinem", "keiner", "ohne", "nie",
        "pas de", "pas d", "sans", "aucun", "aucune", "sin", "ni", "nunca", "senza", "nao", "sem",
        "geen", "niet", "zonder", "不", "无", "無", "没", "未", "否",
    ),
    negating_endings=(),
    negation_reach=6,
    scope_reach=60,
    label_reach=6,
    heading_words=4,
    shortest_relative=5,
    layout=True,
    shortest_copy=25,  # more than a stock sentence, which may well tell of a new event
)  # fmt: skip


@stored("reading")
@dataclass(frozen=True)
class Reading:
    """Everything that decides what becomes of a document."""

    encoder: EncoderId
    exclude: Exclusions = field(default_factory=Exclusions)
    device: str = "auto"
    cache_dir: str | None = None
    rules: TextRules = RULES
    include: tuple[str, ...] = ()  # keys that are always adjusted for
    depth: float = 1.0  # the share of the encoder's layers that spans pass through
    token_depth: float = 1.0  # likewise for the paper preset's tokens
    most_spans: int | None = None  # in a document: beyond it, neighbours are merged to save memory
