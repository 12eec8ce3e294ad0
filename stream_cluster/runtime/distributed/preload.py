"""Imported by the process from which local workers are forked, so that they start ready."""

from importlib import import_module

from stream_cluster.runtime.process import hide_pandas_from_arrow, tune_memory

tune_memory()
hide_pandas_from_arrow()
import_module("distributed")
import_module("stream_cluster.runtime.distributed.tasks")
