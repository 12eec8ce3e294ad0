"""Log lines, clustered into templates."""
