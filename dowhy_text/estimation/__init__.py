"""Folds, cross-fitting, estimands and scores. Nothing here knows which method it serves."""
