"""Nuisance models for EconML's learners."""
