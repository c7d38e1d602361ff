"""What a user reads of a fit: the result, its rationale and diagnostics, plots and the page."""
