"""Online clustering models: single-pass, weighted, and bounded in memory."""
