"""CTAM: an adversarially trained representation, and matching in it."""
