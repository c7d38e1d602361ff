"""Fitted models, their file format, and its upgrades."""
