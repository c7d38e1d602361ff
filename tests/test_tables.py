"""The table beside the text, instruments, and the range of predictions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dowhy_text
from dowhy_text.inputs.cells import read_cells
from dowhy_text.inputs.table import Category, Table
from dowhy_text.stats.wild import fences
from tests.helpers import assert_near, confounded, estimate, filler, topical

N = 1500
RNG = np.random.default_rng(11)
X, DAY, SITE = RNG.normal(size=(N, 4)), RNG.integers(2000, size=N), RNG.integers(30, size=N)
DATES = pd.Series(pd.Timestamp("2017-01-01") + pd.to_timedelta(DAY, "D"))
FLAG = RNG.random(N) < 0.4


def tabular(score, seed=0, **columns):
    return confounded("", score, seed).drop(columns="note").assign(**columns)


TABLES = {
    "score": lambda: tabular(
        0.7 * ((X[:, :3] > 0.33).sum(axis=1) >= 2), 2, **dict(zip("abcd", X.T, strict=True))
    ),
    "two of four": lambda: tabular(
        (X > 0.3).sum(axis=1) >= 2, **dict(zip("abcd", X.T, strict=True))
    ),
    "season": lambda: tabular(np.sin(DAY / 365.25 * 2 * np.pi) / 2, date=DATES),
    "weekday": lambda: tabular(DATES.dt.weekday.isin([0, 3]), date=DATES),
    "codes": lambda: tabular(np.sin(SITE**2) / 2, site=SITE + 200),
    "wild cell": lambda: tabular(X[:, 0] / 2, x=np.r_[1e7, X[1:, 0]]),
    "sentinels": lambda: tabular(
        X[:, 0] / 2 * ~FLAG, x=np.where(FLAG & (DAY < 800), 9999, X[:, 0] * ~FLAG)
    ),
}


@pytest.mark.parametrize("kind", TABLES)
def test_the_table_is_a_real_model(kind, tmp_path):
    result = estimate(frame := TABLES[kind](), text=None)
    assert_near(result, 1, widest=0.085)
    result.save(tmp_path / "model")
    loaded = dowhy_text.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(frame), result.model.predict(frame))


def test_three_way_interaction_with_text():
    score = FLAG * (X[:, 0] > 0) * (SITE % 2)
    frame = confounded(filler(N) + np.where(FLAG, " sepsis", ""), score)
    result = estimate(frame.assign(x=X[:, 0], ward=np.where(SITE % 2, "a", "b")))
    assert_near(result, 1, widest=0.075)


def test_the_interval_allows_for_the_models_error_where_nobody_is_treated():
    rng, frail = np.random.default_rng(3), X[:, 0] > 0.8
    t, outside = (rng.random(N) < 0.4 * ~frail) * 1, []
    frame = pd.DataFrame({"x": X[:, 0], "frail": frail, "t": t})
    for seed in range(3):
        y = np.random.default_rng(seed).normal(X[:, 0] + t * (1 + np.sin(2 * X[:, 0])))
        contrast = estimate(frame.assign(y=y), text=None).contrast
        sampling = contrast.score.influence.std() / np.sqrt(N)
        outside.append(contrast.inference.std_error / sampling)
    assert np.mean(outside) > 1.2
    overlap = estimate(frame.assign(y=y), text=None, call={"target_units": "att"}).contrast
    sampling = overlap.score.influence.std() / np.sqrt(N)
    assert overlap.inference.std_error == pytest.approx(sampling, rel=0.01)


def ripple(inputs):
    return np.column_stack([inputs, np.sin(5 * inputs.T[:2].sum(axis=0))])


def test_the_users_learner_joins_the_heads(tmp_path):
    x = (X - X.mean(axis=0)) / X.std(axis=0)
    frame = tabular(ripple(x)[:, -1] / 2, a=x[:, 0], b=x[:, 1])
    pair = [
        make_pipeline(FunctionTransformer(ripple), m())
        for m in (LinearRegression, LogisticRegression)
    ]
    own, plain = (estimate(frame, text=None, n_folds=2, learner=one) for one in (pair, None))
    for measure, gain in (("outcome RMSE", 0.1), ("treatment log loss", 0.01)):
        assert own.diagnostics.fit.model[measure] < plain.diagnostics.fit.model[measure] - gain
    assert not hasattr(pair[0][-1], "coef_")
    with pytest.raises(ValueError, match="your own learner"):
        own.save(tmp_path / "model")
    with pytest.raises(ValueError, match="learner must be a scikit-learn regressor"):
        estimate(frame, text=None, learner=LogisticRegression())


def swayed(strength, to_outcome, seed, noise=1.0):
    """A word that sways the treatment, and a true effect of 0."""
    rng = np.random.default_rng(seed)
    t = (rng.random(N) < expit(strength * (FLAG - 0.5))) * 1
    notes = filler(N) + np.where(FLAG, " intubated", "")
    return pd.DataFrame({"note": notes, "t": t, "y": rng.normal(to_outcome * FLAG, noise)})


@pytest.mark.parametrize("method", ["catr", "ctam"])
@pytest.mark.parametrize(
    ("strength", "to_outcome"), [(4, 0.15), (7, 0.3)], ids=["kept", "set aside"]
)
def test_a_faint_confounder_is_not_dropped_as_an_instrument(method, strength, to_outcome):
    runs = [estimate(swayed(strength, to_outcome, seed), method, n_folds=2) for seed in range(5)]
    z = np.array([run.value / run.get_standard_error() for run in runs])
    assert abs(z.mean()) < 1.1
    assert any(len(run.rationale.set_aside) for run in runs) == (strength == 7)


def test_sparing_everyone_has_the_error_of_the_effect_with_an_instrument_set_aside():
    result = estimate(swayed(7, 0.3, 0), n_folds=2)
    assert len(result.rationale.set_aside)
    gains = result.policy(cost=50).summary.std_error
    assert gains["gain over treating everyone"] == pytest.approx(result.get_standard_error())


AMOUNTS = np.round(np.exp(X[:200, 0] + 8) * np.sign(X[:200, 1] + 1), 1)
STYLES = {
    "percent": "{}%".format,
    "currency": lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}",
    "accounts": lambda v: f"({-v:,.2f})" if v < 0 else f"{v:,.2f}",
    "German": lambda v: f"{v:,.2f} €".translate(str.maketrans(",.", ".,")),
    "French": lambda v: f"{v:,.1f}".translate(str.maketrans(",.", "\u202f,")),
    "minus sign": lambda v: str(v).replace("-", "−"),
    "unit": "{} mg/dL".format,
    "unit at times": lambda v: f"{v} kg" if int(v) % 2 else str(v),
}


@pytest.mark.parametrize("style", STYLES)
def test_numbers_as_people_save_them(style):
    column = pd.Series([*map(STYLES[style], AMOUNTS.tolist()), "N/A", None])
    np.testing.assert_allclose(read_cells(column).numbers, [*AMOUNTS, np.nan, np.nan])


@pytest.mark.parametrize(
    "form", ["%d-%b-%Y", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%y", "%B %d, %Y", "%Y%m%d", "%d%b%Y"]
)
def test_dates_as_people_save_them(form):
    clean, saved = DATES[:200].to_frame("d"), DATES[:200].dt.strftime(form).to_frame("d")
    table = Table.fit(saved)
    np.testing.assert_allclose(table.encode(saved)[1], Table.fit(clean).encode(clean)[1])
    early = saved[DATES[:200].dt.day < 13]  # ambiguous by themselves
    np.testing.assert_allclose(table.dates(early), Table.fit(clean).dates(clean.loc[early.index]))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"{i % 12 + 1}/{i % 11 + 1}/2021" for i in range(99)], "either way round"),
        ([f"{i} kg" if i % 2 else f"{i} lb" for i in range(99)], "2 different units"),
        ([f"{i}k" if i % 2 else str(i) for i in range(99)], "2 different units"),
        ([f"{i}%" if i % 2 else str(i / 100) for i in range(99)], "2 different units"),
        ([f"{i}ms" if i % 2 else f"{i}m" for i in range(99)], "2 different units"),
        ([f"04-Mar-{year:02}" for year in range(99)], "their century"),
        (["<5", *map(str, range(5, 99))], "mostly numbers"),
        ([f"{i % 28 + 1}. Dezember 2021" for i in range(99)], "other than English"),
    ],
)
def test_ambiguous_columns_name_the_true_cause(values, cause):
    with pytest.raises(ValueError, match=f"'x'.*{cause}"):
        Table.fit(pd.DataFrame({"x": values}))


def test_codes_written_as_strings_are_levels():
    assert isinstance(
        Table.fit(pd.DataFrame({"zip": [f"{s:05}" for s in SITE]})).columns[0], Category
    )
    frame = TABLES["codes"]()
    kinds = (str, "category")
    values = [estimate(frame.astype({"site": kind}), text=None).value for kind in kinds]
    assert values[0] == pytest.approx(values[1], abs=0.02)


def test_a_stage_with_a_letter_is_its_own_level():
    assert read_cells(pd.Series(["1", "2", "2a", "3"])) is None


def test_an_outcome_with_a_typeset_minus_sign():
    frame = tabular(X[:300, 0], x=X[:300, 0]).round(2)
    typeset = frame.assign(y=frame.y.astype(str).str.replace("-", "−"))
    assert estimate(typeset, text=None).value == estimate(frame, text=None).value


@given(st.integers(0, 1000), st.floats(100, 1e12))
def test_fences_cut_off_only_the_wild(seed, wild):
    values = np.random.default_rng(seed).normal(size=300)
    assert fences(np.r_[values, wild], most=3) == (-np.inf, values.max())


def test_risks_stay_between_0_and_1():
    frame = topical()
    frame = frame[(frame.t == 0) | (frame.index % 12 == 0)].assign(y=lambda own: (own.y > 1) * 1)
    rows = estimate(frame, n_repeats=1).diagnostics.rows
    assert rows.filter(like="outcome_if").stack().between(0, 1).all()


def test_odd_notes_are_predicted_within_the_range_of_others():
    frame = topical()
    model = estimate(frame, n_folds=2, contextual=False).model
    usual = model.predict(frame)["outcome", "0"]
    odd = pd.DataFrame({"note": ["", "unheard of", *frame.note.str.split().str[0][:200]]})
    predicted = model.predict(odd)["outcome", "0"]
    assert predicted[:2].abs().max() < 1
    assert predicted.between(1.3 * usual.min(), 1.3 * usual.max()).all()


@pytest.mark.parametrize("column", ["x", "y"])
def test_one_wild_value_does_not_move_other_rows(column):
    frame = tabular(X[:, 0] / 2, x=X[:, 0])
    spoilt = frame.assign(**{column: np.r_[99999, frame[column][1:]]})
    clean, wild = (estimate(own, text=None).diagnostics.rows[1:] for own in (frame, spoilt))
    assert (clean.outcome_if_control - wild.outcome_if_control).abs().max() < 0.1
