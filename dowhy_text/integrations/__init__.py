"""Thin translations to and from DoWhy, EconML and scikit-learn."""
