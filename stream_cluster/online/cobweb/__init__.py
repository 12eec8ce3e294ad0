"""COBWEB: incremental conceptual clustering."""

from stream_cluster.online.cobweb.model import Cobweb

__all__ = ["Cobweb"]
