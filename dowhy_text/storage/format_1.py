"""Format 1, as 0.1 wrote it, upgraded to today's parts.

It named Python classes, numbered its columns, and left its text rules and curves to the code.
Those are spelt out here as data, and must never change.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel
from dowhy_text.channels.curves import Curves, curves_through
from dowhy_text.channels.length import Length
from dowhy_text.channels.phrases import Anchors, GateNetwork, HiddenGates, Phrases
from dowhy_text.channels.table import TableColumns
from dowhy_text.channels.topics import FEATURES, WORDS, Topics
from dowhy_text.estimation.nuisances import FoldModel, Nuisances
from dowhy_text.inputs.schema import Schema
from dowhy_text.inputs.table import Category, Number, Table
from dowhy_text.inputs.treatment import Arms
from dowhy_text.learners.base import Linear, Predictor
from dowhy_text.learners.linear import LinearOutcome
from dowhy_text.learners.link import ExponentialLink
from dowhy_text.learners.logistic import LogisticPropensity
from dowhy_text.methods.catr_network import TokenModel
from dowhy_text.methods.ctam_space import MatchingSpace
from dowhy_text.methods.pipeline import Pipeline
from dowhy_text.stats.links import Identity, Link, Logit
from dowhy_text.stats.scores import Inference
from dowhy_text.storage.fitted_model import FittedModel
from dowhy_text.storage.format_1_encoder import upgrade_encoder
from dowhy_text.text.exclusion import exclusions_of
from dowhy_text.text.hidden import HiddenKeys
from dowhy_text.text.rules import Reading, TextRules

Old = dict[str, Any]  # an object's fields, and its class's name under "kind"

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
RULES = TextRules(
    repair=False,
    token=rf"""[{_UNSPACED}]\p{{M}}* | [\p{{Katakana}}ー]+ | [a-z]+n['’]t\b | \d+(?:[.,]\d+)+
    | [[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}\p{{Katakana}}\ufe0f]]+ | [\p{{So}}.,;:!?、。\x01]""",
    marks="",
    respellings=(),
    answer_marks="",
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
    scope_reach=0,
    label_reach=0,
    heading_words=0,
    shortest_relative=5,
)  # fmt: skip
LENGTHS = ["length/blank", "length/log", "length/root", "length/words"]


def upgrade(old: Old) -> FittedModel:
    schema, n_arms = old["schema"], len(old["arms"]["labels"])
    columns = schema["table"]["columns"]
    reading, facts = schema["reading"], old["facts"]
    if reading is not None:
        exclusions = exclusions_of(reading["exclude"], RULES)
        reading = Reading(upgrade_encoder(old), exclusions, rules=RULES)
        facts = facts | ({"Excluded": repr(exclusions)} if exclusions else {})
    table = Table(
        [
            Category(**_fields(column))
            if column["kind"] == "Category"
            else Number(**_fields(column, "knots"))
            for column in columns
        ]
    )
    layout = _Layout(columns, n_arms, has_text=reading is not None)
    models = [
        FoldModel(_nuisances(fold["model"], layout), fold["shift"], fold["scale"])
        for fold in old["models"]
    ]
    return FittedModel(
        Schema(schema["text"], table, reading),
        Arms(**_fields(old["arms"])),
        old["pair"],
        models,
        Inference(**_fields(old["inference"])),
        old["obstacle"],
        facts,
        old["phrases"],
    )


def _fields(old: Old, *dropped: str) -> Old:
    return {name: value for name, value in old.items() if name not in ("kind", *dropped)}


def _link(old: Old) -> Link:
    return Logit() if old["binary"] else Identity()


def _curves(parent: str, knots: Array) -> list[Curves]:
    """A number's curves, one to an entry, in the order in which they were numbered."""
    grid = np.linspace(-5, 5, 4)
    shapes = [(grid, grid**2 / 2, 3), (grid, grid**3 / 4, 3)]
    shapes.append((knots, np.linspace(-2, 2, len(knots)), 1))
    for knot in knots[1:-1:2]:
        bends = np.unique(np.clip([-5, knot, 5], -5, 5))
        shapes.append((bends, np.maximum(bends - knot, 0), 1))
    shapes += [(np.array([k - 1, np.nextafter(k, np.inf)]), np.arange(2.0), 0) for k in knots[1:-1]]
    return [
        curves_through(parent, x, {f"curve {number}": y}, degree)
        for number, (x, y, degree) in enumerate(shapes)
    ]


class _Layout:
    """Columns were numbered: the arms but the first, the table, its curves, then the lengths."""

    def __init__(self, columns: list[Old], n_arms: int, has_text: bool) -> None:
        self.table: list[str] = []
        self.curves: list[Curves] = []
        for column in columns:
            width = (
                len(column["levels"]) if column["kind"] == "Category" else 1 + column["has_gaps"]
            )
            names = [f"table/{len(self.table) + j}" for j in range(width)]
            self.table += names
            if len(column.get("knots", ())):
                self.curves += _curves(names[0], column["knots"])
        self.optional = [curve.names[0] for curve in self.curves] + (LENGTHS if has_text else [])
        self.names = dict(enumerate(self.table + self.optional, n_arms - 1))


def _nuisances(old: Old, layout: _Layout) -> Nuisances:
    if old["kind"] == "WordModel":
        return _pipeline(old, layout)
    base = old["words"] and _pipeline(old["words"], layout)
    if old["kind"] == "TokenModel":
        return TokenModel(base, old["weights"], _link(old))
    return MatchingSpace(base, **_fields(old, "words", "binary"), link=_link(old))


def _topics(old: Old) -> Topics:
    width, landmarks = old["landmarks"].shape[1], old["landmarks"]
    fading = 1 / (1 + (np.arange(width, dtype=np.float32) / 27) ** 6)
    # The kernel was exp(1.5 (cosine - 1)), which is Gaussian except at a blank document.
    features = np.zeros(len(old["centre"]), np.float32)
    features[-len(landmarks) :] = np.exp(-1.5)
    rotation = old["rotation"].copy()
    rotation[-len(landmarks) :][~landmarks.any(axis=1)] = 0
    blank = (features - old["centre"]) @ rotation
    return Topics(
        **_fields(old, "rotation", "words"),
        words=HiddenKeys.of(old["words"]),
        rotation=rotation,
        fading=fading,
        gamma=0.75,
        blank=blank,
    )


def _pipeline(old: Old, layout: _Layout) -> Pipeline:
    names, concepts = dict(layout.names), [f"phrases/concept {n}" for n in old["numbers"][0]]
    for numbers, suffix in zip(old["numbers"], ("", ", repeats", ", log repeats"), strict=True):
        names |= {
            n: concept + suffix for n, concept in zip(numbers.tolist(), concepts, strict=True)
        }

    def linear(head: Old, coef: Array, blocks: dict[str, Array]) -> Linear:
        terms = [tuple(names[number] for number in term) for term in head["terms"]]
        return Linear(terms, coef, blocks if old["topics"] else {})

    head, bend = old["outcome"], old["outcome"]["bend"]
    flat = linear(head, head["coef"], {FEATURES: head["wide"]})
    outcome: Predictor = LinearOutcome(flat, _link(head))
    if bend is not None:
        index = linear(head, bend["index"][:, None], {})
        outcome = ExponentialLink(flat, index, bend["scale"], bend["rate"], bend["limits"])
    head = old["propensity"]
    of_terms, of_indexes = np.split(head["coef"], [len(head["terms"])])
    propensity = LogisticPropensity(linear(head, of_terms, {FEATURES: head["wide"] @ of_indexes}))
    correction = None
    if (head := old["correction"]) is not None:
        coef = np.vstack([head["coef"][0] - head["level"], head["coef"][1:]])
        correction = linear(
            head, coef, {FEATURES: head["wide"][:, None], WORDS: head["words"][:, None]}
        )

    used = outcome.columns | propensity.columns
    channels: list[Channel] = [TableColumns(layout.table, layout.curves).keeping(used)]
    channels += [Length()] if used.intersection(LENGTHS) else []
    channels += [_topics(old["topics"])] if old["topics"] else []
    if (selector := old["selector"]) is not None:
        anchors = Anchors(**_fields(selector["anchors"]))
        network = GateNetwork(anchors, selector["weights"], selector["reach"])
        channels.append(Phrases(concepts, HiddenGates.of(**_fields(selector["trained"])), network))
    ranges = zip(layout.optional, old["curve_range"].T.tolist(), strict=True)
    limits = {name: (low, high) for name, (low, high) in ranges if name in used}
    return Pipeline(channels, limits, outcome, propensity, correction)
