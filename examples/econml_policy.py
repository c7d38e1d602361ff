"""From raw notes to effects with intervals, and to a rule for whom to treat."""

from econml.dr import LinearDRLearner
from econml.policy import DRPolicyTree

from dowhy_text import CATR, datasets, discover_phrases, explain, nuisance_models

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
