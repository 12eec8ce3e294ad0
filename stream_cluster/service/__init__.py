"""The daemon: its HTTP API, metrics and webhooks."""
