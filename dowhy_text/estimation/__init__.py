"""Cross-fitting and results, once for both methods and both hosts."""
