"""Exact counts, retained records and frequent values of the clusters, each within a byte budget."""
