"""The estimators and the refuter that DoWhy finds by name."""
