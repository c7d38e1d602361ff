"""`help()` explains every public name, and its examples run."""

import doctest
import inspect
import re
from functools import cached_property

import pytest
from dowhy import CausalModel

import dowhy_text
from dowhy_text import datasets

PUBLIC = {name: getattr(dowhy_text, name) for name in dowhy_text.__all__ if name != "datasets"}
PUBLIC |= {name: getattr(datasets, name) for name in datasets.__all__}
# Their methods are for the hosts to call, and are explained there.
FOR_HOSTS = {"CATR", "CTAM", "CATREstimator", "CTAMEstimator", "TextEconMLEstimator"}
MADE_BY_USERS = FOR_HOSTS | {"PhraseFeatures", "TextFeatures", "TextClassifier", "TextRegressor"}


def members():
    for name, thing in PUBLIC.items():
        yield name, thing
        for base in thing.__mro__ if inspect.isclass(thing) and name not in FOR_HOSTS else ():
            for key, member in vars(base).items() if "dowhy_text" in base.__module__ else ():
                member = getattr(member, "fget", member)
                member = member.func if isinstance(member, cached_property) else member
                if inspect.isfunction(member) and not re.match("_|set_.*_request", key):
                    yield f"{name}.{key}", member


MEMBERS = dict(members())


@pytest.mark.parametrize("name", MEMBERS)
def test_a_public_name_is_explained_and_typed(name):
    thing = MEMBERS[name]
    text = inspect.cleandoc(thing.__doc__ or "")
    assert text
    if inspect.isclass(thing) and name not in MADE_BY_USERS:
        return
    signature = inspect.signature(thing)
    described = " ".join(re.findall(r"^\S.*", text.partition("Parameters\n---")[2], re.MULTILINE))
    for key, parameter in signature.parameters.items():
        if key != "self" and parameter.kind is not parameter.VAR_KEYWORD:
            assert re.search(rf"\b{key}\b", described), key
            assert parameter.annotation is not parameter.empty
    if not inspect.isclass(thing) and signature.return_annotation not in (None, "None"):
        assert "Returns\n---" in text
    if "." not in name:
        assert "Examples\n---" in text


def test_every_option_of_an_estimator_is_explained():
    for option in dowhy_text.CATREstimator.estimation_options:
        assert f"\n{option} : " in dowhy_text.CATREstimator.__doc__


@pytest.fixture(scope="module")
def first_example():
    """What the example of `CATREstimator` makes, which the others build on."""
    frame = datasets.make_notes(500).frame
    model = CausalModel(frame, "t", "y", common_causes=["note", "age", "site"])
    estimand = model.identify_effect()
    estimate = model.estimate_effect(estimand, "backdoor.catr")
    return {"frame": frame, "model": model, "estimand": estimand, "estimate": estimate}


WITH_EXAMPLES = {thing: name for name, thing in MEMBERS.items() if ">>>" in (thing.__doc__ or "")}


@pytest.mark.xdist_group("docstrings")
@pytest.mark.parametrize("name", WITH_EXAMPLES.values())
@pytest.mark.usefixtures("one_repeat")
def test_the_examples_run(name, first_example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = PUBLIC | first_example | {"CausalModel": CausalModel}
    test = doctest.DocTestParser().get_doctest(MEMBERS[name].__doc__, known, name, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0
