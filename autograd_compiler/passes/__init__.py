"""Passes from a program to a program, in three packages, each of which may use those below it.

    derivatives   what to compute
    optimiser     by which algorithm
    solver        with which indices

The modules beside them are tools for all three, and for the schedule.
"""
