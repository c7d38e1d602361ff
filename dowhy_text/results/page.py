"""Render a result as HTML. The templates escape everything, and the page loads nothing."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dowhy_text.estimation.scoring import score_in_words
from dowhy_text.inputs.subjects import documents_by_subject, readable_notes
from dowhy_text.options import check_integer
from dowhy_text.results.audit import Audit
from dowhy_text.results.benchmark import by_table_alone
from dowhy_text.results.heterogeneity import can_vary
from dowhy_text.results.journal import printed_outcomes, table_one_rows
from dowhy_text.results.methods_text import count_blank
from dowhy_text.results.negative_control import NegativeControls
from dowhy_text.results.shading import BLACKED_OUT, Shaded
from dowhy_text.text.corpus import read_words
from dowhy_text.text.exclusion import find_excluded
from dowhy_text.text.hidden import Exclusions
from dowhy_text.text.rules import COLUMN_BREAK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dowhy_text.results.result import Result


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _table(frame: pd.DataFrame, index: bool = True) -> Markup:
    frame = frame.reset_index() if index else frame
    if "p_value" in frame:
        frame = frame.assign(
            p_value=["< 0.001" if p < 0.001 else round(p, 3) for p in frame.p_value]
        )
    frame = frame.rename(columns=lambda name: str(name).replace("_", " "))
    return Markup(
        frame.to_html(index=False, border=0, float_format=_number, na_rep="–", escape=True)
    )


def _image(figure: Figure, description: str) -> Markup:
    from matplotlib import rc_context

    # Text stays text in the SVG, so the browser's fonts draw scripts that matplotlib's lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, encoded)


@cache
def _templates() -> Environment:
    loader = ChoiceLoader([PackageLoader(f"dowhy_text.{part}") for part in ("results", "designs")])
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters.update(table=_table, image=_image, number=_number)
    return templates


def render_card(result: Result) -> str:
    top = result.rationale.notable(8, consistent=True)
    return _templates().get_template("card.html").render(result=result, top=top)


def _examples(result: Result, count: int) -> list[Shaded]:
    """The documents that the text channels move the most, shaded."""
    fit = result.contrast.fit
    study, moved = fit.study, fit.predictions.from_text
    firsts = np.unique(study.sample.covariates.documents, return_index=True)[1]
    rows = firsts[np.argsort(-np.abs(moved - np.median(moved))[firsts], kind="stable")[:count]]
    documents = documents_by_subject(study.confounders, study.schema.text, study.subjects)
    texts = [readable_notes(documents[row]) for row in rows]
    return [result.rationale.highlight(text.split(COLUMN_BREAK)) for text in texts]


def _shareable(audit: Audit, exclusions: Exclusions) -> Audit:
    """The test reads the whole text, so its table can name what a report must not."""
    words = audit.words[audit.words.phrase.isin(audit.common)]
    if len(words):
        labels, numbers = read_words(words.phrase.tolist())
        naming = labels.tokens.documents_at(find_excluded(exclusions, labels.tokens)[0])
        excluded = words.excluded | np.isin(numbers, naming)
        words = words.assign(phrase=words.phrase.mask(excluded, BLACKED_OUT), excluded=excluded)
    return replace(audit, words=words)


def render_page(result: Result, refutations: Iterable[Any], documents: int) -> str:
    from dowhy_text.results.plots import plot_rationale

    check_integer("documents", documents, 0)
    given = []
    for refutation in refutations if isinstance(refutations, Iterable) else [refutations]:
        given += refutation if isinstance(refutation, list) else [refutation]  # as dummy_outcome's
    given = [getattr(refutation, "audit", refutation) for refutation in given]
    has_text, pairs = result.contrast.fit.study.corpus is not None, None
    if hasattr(result, "matches"):
        pairs = result.matches.pairs().drop(columns="rank")
        pairs = pairs.iloc[:: max(1, len(pairs) // (documents or 8))].head(documents or 8)
        pairs = pairs if documents else pairs.drop(columns=["text", "match_text"], errors="ignore")
    top = result.rationale.notable(20, consistent=True)
    exclusions = result.contrast.fit.method.exclusions()
    compares_sources = result.contrast.sample.covariates.has_text and not result.contrast.violation
    template = _templates().get_template(result._measures.template)
    return template.render(
        result=result,
        measures=result._measures,
        diagnostics=result.diagnostics,
        identified=not result.contrast.violation,
        level=f"{100 * result.contrast.level:g}%",
        has_text=has_text,
        table_one=table_one_rows(result.diagnostics.table_one),
        outcomes=printed_outcomes(result.diagnostics.outcomes),
        estimators=result.diagnostics.estimators.rename(index=score_in_words),
        top=top,
        top_figure=plot_rationale(top),
        examples=_examples(result, documents) if documents and has_text else [],
        pairs=pairs,
        n_blank=count_blank(result.contrast.sample),
        table_alone=by_table_alone(result.contrast) if compares_sources else None,
        heterogeneity=result.heterogeneity if can_vary(result.contrast) else None,
        audits=[_shareable(r, exclusions) for r in given if isinstance(r, Audit)],
        controls=[r for r in given if isinstance(r, NegativeControls)],
        others=[r for r in given if not isinstance(r, (Audit, NegativeControls))],
        sensitivity=None if result.contrast.violation else result.sensitivity(),
    )
