"""File and pipe sources, including tailing and rotation."""
