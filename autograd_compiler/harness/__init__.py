"""Checks, scores and times cases, against an oracle that shares no rule with the compiler."""
