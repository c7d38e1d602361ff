"""Learners predict the outcome or the treatment from the selected columns."""
