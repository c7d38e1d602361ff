"""From dated notes to a survival report."""

import numpy as np
import pandas as pd
from dowhy import CausalModel

import dowhy_text

# A made-up cohort. The ill are treated more often, die sooner, and are lost to follow-up sooner.
rng = np.random.default_rng(0)
drawn = dowhy_text.datasets.make_notes(2000).frame.rename_axis("id").reset_index()
ill = drawn.note.str.contains("cellulitis|pyelonephritis|cholangitis|endocarditis|frail|bound")
start = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=2000), unit="D")
death = np.ceil(rng.exponential(500 * np.exp(0.4 * drawn.t - 1.3 * ill)))
lost = np.ceil(rng.exponential(900 * np.exp(-0.9 * ill)))
patients = drawn[["id", "age", "site"]].assign(
    index_date=start, treated=drawn.t, days=np.minimum(death, lost), died=death <= lost
)
before = pd.DataFrame({"id": drawn.id, "date": start - pd.Timedelta(days=2), "text": drawn.note})
after = before.assign(date=start + pd.Timedelta(days=1), text="Started on the infusion.")
notes = pd.concat([before, after[drawn.t == 1]])

# Only what was written before treatment may be adjusted for.
cohort = dowhy_text.collect_notes(notes, patients, lookback=365)
print("Notes left out:", cohort.attrs["left_out"], end="\n\n")

model = CausalModel(cohort, "treated", "days", common_causes=["text", "age", "site"])
estimand = model.identify_effect(proceed_when_unidentifiable=True)
estimate = model.estimate_effect(
    estimand,
    method_name="backdoor.catr",
    method_params={"event": "died", "horizon": 180, "time_unit": "days"},
)
print(estimate)

refutation = model.refute_estimate(estimand, estimate, method_name="residual_hsic")
estimate.report("survival.html", refutations=[refutation])
print("\nThe curves, Table 1 and the checks are in survival.html.")
