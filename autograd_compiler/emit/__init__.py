"""Prints loop IR as C, and decides nothing."""
