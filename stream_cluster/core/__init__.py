"""Shared types and utilities: points, arrays, validation, decay, atomic files and serialization."""
