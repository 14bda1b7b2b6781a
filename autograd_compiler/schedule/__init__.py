"""Chooses how to run a program on a target. The result, a schedule, is plain data."""
