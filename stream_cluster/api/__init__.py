"""The Python interfaces that return labels: `cluster`, `load` and `AutoClusterer`."""
