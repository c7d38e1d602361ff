"""From raw notes to effects with intervals, and to a rule for whom to treat."""

import pandas as pd
from econml.dr import LinearDRLearner
from econml.policy import DRPolicyTree
from econml.validate import DRTester

from dowhy_text import (
    CATR,
    TextClassifier,
    TextRegressor,
    datasets,
    discover_phrases,
    explain,
    nuisance_models,
)

data = datasets.make_notes(5000).frame
confounders = ["note", "age", "site"]

# Selecting phrases uses the outcome, so it gets rows of its own.
features, rows = discover_phrases(data.y, data.t, data[confounders], k=7)
data = data[rows]
X, W = features.transform(data[confounders]), data[confounders]

learner = LinearDRLearner(**nuisance_models(CATR()), cv=5, random_state=0)
learner.fit(data.y, data.t, X=X, W=W)
print(
    "How each phrase changes the effect:",
    learner.coef__inference(T=1).summary_frame().set_axis(X.columns),
    sep="\n",
)
print("\nThe first three patients:", learner.effect_inference(X[:3]).summary_frame(), sep="\n")
print("", explain(learner, data.y, data.t, X=X, W=W), sep="\n")

# Treatment costs 1 on the outcome's scale. For whom is it worth it?
tree = DRPolicyTree(
    **nuisance_models(CATR()), max_depth=6, min_balancedness_tol=0.5, random_state=0
)
tree.fit(data.y - data.t, data.t, X=X, W=W)
treated = tree.predict(X) == 1
print("\nShare whom the policy treats, by phrase:")
print(X.apply(lambda has: treated[has == 1].mean()).round(2).to_string())


class EffectsFromNotes:
    """DRTester has no W, so its X holds all the confounders and the phrases are found here."""

    def effect(self, X, T0, T1):
        return learner.effect(
            features.transform(pd.DataFrame(X, columns=confounders)), T0=T0, T1=T1
        )


def columns(frame):
    return frame[confounders].to_numpy(object), frame.t.to_numpy(), frame.y.to_numpy()


# Do the predicted effects hold up in patients whom the learner never saw?
held_out = datasets.make_notes(2000, random_state=1).frame
tester = DRTester(
    model_regression=TextRegressor(),
    model_propensity=TextClassifier(),
    cate=EffectsFromNotes(),
    cv=2,
)
tester.fit_nuisance(*columns(held_out), *columns(data))
slope = tester.evaluate_blp(columns(held_out)[0], columns(data)[0])
print(
    "\nDRTester's slope of observed on predicted effects (1 is ideal):", slope.summary(), sep="\n"
)
