"""Choose what to adjust for: concepts, curves and products, less the instruments."""
