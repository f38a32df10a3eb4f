"""Randomised experiments from sums in SQL, and scorecards."""
