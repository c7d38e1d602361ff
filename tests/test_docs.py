"""The code in the README, the docs and the examples runs."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dowhy_text.datasets import make_notes

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
pytestmark = pytest.mark.usefixtures("one_repeat")


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_page(page, capsys):
    exec("\n".join(PAGES[page]), {})
    assert capsys.readouterr().out


def run_example(monkeypatch, name, *arguments):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("quickstart.py", "Not refuted"),
        ("complaints.py", "attorney"),
    ],
)
def test_example(monkeypatch, capsys, name, expected):
    run_example(monkeypatch, name)
    assert expected in capsys.readouterr().out


def test_paper_examples(monkeypatch, capsys, encoder):
    # They fit CTAM a dozen times, and how well it trains is tested elsewhere.
    monkeypatch.setattr("dowhy_text.methods.ctam_network.STEPS_PER_EPOCH", 1)
    make_notes(200).frame.note.rename("text").to_csv("texts.csv")
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["x1", "x2", "x3"])
    treatment = np.arange(200) % 2
    x.assign(rep=1, treatment=treatment, y_factual=x.x1 + treatment, mu0=0, mu1=1).to_csv(
        "ihdp.csv"
    )
    common = "--replications", 1, "--encoder", encoder
    run_example(
        monkeypatch, "catr_paper.py", "texts.csv", "--groups", "gout", "cellulitis", *common
    )
    run_example(monkeypatch, "ctam_paper.py", "--news", "texts.csv", "--ihdp", "ihdp.csv", *common)
    output = capsys.readouterr().out
    assert all(
        part in output for part in ("CausalBERT", "- HSIC", "Causal forest", "instrument R²")
    )
    assert len(list(Path("output").glob("catr_figure_[14].png"))) == 2
