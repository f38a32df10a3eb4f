"""Whom to treat: effects unit by unit, how well they rank, and short rules."""
