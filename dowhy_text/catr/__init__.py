"""CATR: gates that select phrases, and heads that predict treatment and outcome from them."""
