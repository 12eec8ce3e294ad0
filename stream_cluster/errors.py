"""Errors that the user can correct. Each message is one line that names the cause.

A message names an option by its flag. `Pipeline` replaces the flag with the keyword for Python callers.
"""


class InputError(ValueError):
    """The data cannot be clustered with these options. The command exits with 1."""


class SettingsError(ValueError):
    """The options are invalid for any data. The command exits with 2."""


class StateError(InputError):
    """The state directory cannot be used. The command exits with 1."""
