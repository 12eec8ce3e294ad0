"""Alerts: select events by rule, group them by incident, and post them to receivers."""
