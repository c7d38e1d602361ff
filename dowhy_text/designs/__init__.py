"""Kinds of study. Each reads its columns, trains its models, and gives its score and tables."""
