"""From raw notes to effects that vary, and to a rule for whom to treat."""

import numpy as np
from dowhy import CausalModel
from econml.dr import LinearDRLearner
from econml.policy import DRPolicyTree

from dowhy_text import CATR, TextFeatures, datasets, discover_phrases, nuisance_models

data, confounders = datasets.make_notes(4000).frame, ["note", "age", "site"]
COST = 1.0  # of treating one patient, on the outcome's scale

model = CausalModel(data, "t", "y", common_causes=confounders)
estimate = model.estimate_effect(model.identify_effect(), "backdoor.catr")
print(estimate.headline())

# 1. Does the effect vary, and for whom is it largest?
print("", estimate.heterogeneity, sep="\n")

# 2. What would be gained by treating only where the predicted effect passes the cost?
print("", estimate.policy(COST), sep="\n")

# 3. Apply that rule to patients who were not in the study.
new = datasets.make_notes(1000, random_state=1)
treated = estimate.model.effect(new.frame) > COST
print(f"\nOn new patients, it gains {np.mean((new.ite - COST) * treated):.3f} over treating no one")

# 4. Or use any of EconML's learners, with the text as a few named columns.
# These notes are stock sentences, so the words will do. Leave out `method` to use the encoder.
X, W = TextFeatures(method=CATR(contextual=False)).fit_transform(data.note), data[confounders]
tree = DRPolicyTree(**nuisance_models(CATR()), max_depth=2, cv=3, random_state=0)
tree.fit(data.y - COST * data.t, data.t, X=X, W=W)
print("\nWhat a policy tree splits on:")
print(X.columns[tree.feature_importances_ > 0].tolist())

# 5. Single phrases can be named too. Choosing them uses the outcome, so it gets rows of its own.
features, rest = discover_phrases(data.y, data.t, W)
X = features.transform(W[rest])
learner = LinearDRLearner(**nuisance_models(CATR()), cv=3, random_state=0)
learner.fit(data.y[rest], data.t[rest], X=X, W=W[rest])
print("\nHow each phrase changes the effect:")
print(learner.coef__inference(T=1).summary_frame().set_axis(X.columns))
