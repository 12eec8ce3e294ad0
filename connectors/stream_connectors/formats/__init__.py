"""Format detection, parsers and output encoders."""
