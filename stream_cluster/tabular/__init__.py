"""Conversion of table cells to vectors, for `kinds.table` and the online models' input adapter."""
