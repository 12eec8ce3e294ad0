"""Automatic selection of the clustering algorithm and of k. The entry point is `search.py`."""
