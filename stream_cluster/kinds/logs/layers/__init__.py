"""The layers of a log record: envelopes, a text header, structured fields, an HTTP request and a crash.

Each layer parses a skeleton (see `skeleton`), in which `0` replaces each word that contains a digit.
"""
