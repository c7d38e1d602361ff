"""CATR and CTAM as recipes over the pipeline, and their papers' networks."""
