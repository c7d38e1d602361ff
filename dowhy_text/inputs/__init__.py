"""One validated form of the user's data."""
