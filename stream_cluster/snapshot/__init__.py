"""Snapshots: the clusters at one record count, with stable ids, events and validity indices."""
