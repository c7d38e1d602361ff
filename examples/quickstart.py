"""Estimate an effect whose confounders are written in clinical notes."""

from dowhy import CausalModel

import dowhy_text

study = dowhy_text.datasets.make_notes(2000)
print(f"A note: {study.frame.note[0]}\n")

model = CausalModel(study.frame, treatment="t", outcome="y", common_causes=["note", "age", "site"])
estimand = model.identify_effect(proceed_when_unidentifiable=True)
estimate = model.estimate_effect(
    estimand, method_name="backdoor.catr", method_params={"text": "note"}
)

print(estimate)
print(f"\nTrue effect: {study.ate:.3f}\n")
print(estimate.rationale.top(10).round(2).to_string(), end="\n\n")
print(model.refute_estimate(estimand, estimate, method_name="residual_hsic"))
