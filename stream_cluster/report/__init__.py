"""Presentation of snapshots: terminal output, notebook display and the HTML report."""
