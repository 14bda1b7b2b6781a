"""Picks the algorithm that the back end compiles. `optimise` lists the passes in order."""
