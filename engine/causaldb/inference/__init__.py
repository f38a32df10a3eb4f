"""Influence functions -> one covariance -> intervals, bands and tests."""
