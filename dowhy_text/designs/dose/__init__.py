"""A continuous treatment, and its dose-response curve."""
