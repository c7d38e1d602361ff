"""Three company responses to synthetic consumer complaints: which leads to the fewest disputes?"""

import numpy as np
import pandas as pd
from dowhy import CausalModel
from scipy.special import expit

import dowhy_text  # noqa: F401  (registers backdoor.ctam)

RESPONSES = {"acted lawfully": 0.0, "misunderstanding": -0.8, "disputes the facts": 0.7}  # log-odds
SERIOUS = ["This looks like fraud.", "They began foreclosure.", "I have hired an attorney."]
ROUTINE = ["The fee was not explained.", "My statement came late.", "I waited for an hour.",
           "The website would not load.", "A payment was applied twice.", "Nobody called me back.",
           "My address is out of date.", "The rate changed without notice."]  # fmt: skip

rng, n = np.random.default_rng(0), 4000
serious = rng.random(n) < 0.3
products = rng.choice(["mortgage", "credit card", "car loan", "bank account"], n)
complaints = [
    " ".join(
        [
            f"About my {product}.",
            *rng.choice(ROUTINE, 3, replace=False),
            *rng.choice(SERIOUS, int(grave)),
        ]
    )
    for product, grave in zip(products, serious, strict=True)
]
# Serious complaints draw harder responses, and are disputed more whatever the response.
leaning = np.where(serious[:, None], [1, -1, 1], [1, 0, -0.5])
chosen = (leaning + rng.gumbel(size=(n, 3))).argmax(axis=1)
risks = expit(-1.5 + 2 * serious[:, None] + list(RESPONSES.values()))
data = pd.DataFrame({"complaint": complaints, "response": np.array(list(RESPONSES))[chosen]})
data["disputed"] = rng.random(n) < risks[np.arange(n), chosen]

model = CausalModel(data, "response", "disputed", common_causes=["complaint"])
estimand = model.identify_effect(proceed_when_unidentifiable=True)
for arm, response in list(enumerate(RESPONSES))[1:]:
    estimate = model.estimate_effect(
        estimand,
        method_name="backdoor.ctam",
        treatment_value=response,
        control_value="acted lawfully",
        fit_estimator=arm == 1,  # one fit serves every comparison
    )
    print(estimate, f"True effect: {np.mean(risks[:, arm] - risks[:, 0]):.3f}\n", sep="\n")

pairs = estimate.matches.pairs()
for row in np.flatnonzero(serious)[:2]:
    print(f"[{data.response[row]}] {data.complaint[row]}")
    for match in pairs[pairs.row == row].itertuples():
        print(f"    [{match.match_arm}] {match.match_text}")
print("\n", estimate.matches.word_information.head(8).round(4))
