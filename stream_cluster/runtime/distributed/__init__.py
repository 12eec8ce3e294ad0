"""Scale out on Dask: workers learn ranges of the input, and the coordinator merges their models."""
