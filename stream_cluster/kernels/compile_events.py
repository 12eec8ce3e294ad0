"""numba's compilation events, for code outside this package that reports or excludes compile time."""

from numba.core.event import Listener, install_listener

__all__ = ["Listener", "install_listener"]
