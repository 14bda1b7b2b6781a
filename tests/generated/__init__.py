"""Random programs over the whole language, and the properties that each must have."""
