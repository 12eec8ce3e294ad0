"""All I/O and the wall clock: the runner that drives the engine, its sources, outputs and executors."""
