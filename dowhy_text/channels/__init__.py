"""Channels turn confounders into named columns."""
