"""Turns scatters into gathers, by solving the equations that guard a sum. See `solve`."""
