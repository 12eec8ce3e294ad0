"""The clustering engine. It performs no I/O and never reads the wall clock."""
