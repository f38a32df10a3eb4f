"""Identification strategies. Each takes a study and gives estimates with their influence functions."""
