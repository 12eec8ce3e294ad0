"""Scenarios: generated or recorded streams with expected results."""
