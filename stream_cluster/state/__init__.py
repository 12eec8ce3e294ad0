"""The state directory: checkpoints, history, overrides, and the queries on them."""
