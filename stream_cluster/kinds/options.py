"""Refuse options that would have no effect on the chosen kind, model or reclustering method."""

from collections.abc import Iterable

from stream_cluster.batch._registry import options_of
from stream_cluster.errors import SettingsError
from stream_cluster.settings import NO_RECLUSTER, ModelConfig, get_flag_name, get_option_specs

BUILTIN_METHODS = ("auto", NO_RECLUSTER)
"""The values of `--recluster` that name no batch algorithm."""
_PLURAL_BY_KIND = {"table": "tables", "docs": "documents", "logs": "logs"}
"""The kinds as an error message names them, in its order."""


def find_changed_option(config: ModelConfig, options: Iterable[str]) -> str | None:
    """Return the first of `options` whose value in `config` is not the default."""
    return next((name for name in options if getattr(config, name) != getattr(ModelConfig, name)), None)


def check_kind_options(config: ModelConfig, kind_name: str) -> None:
    """Refuse an option whose `OptionSpec.kinds` excludes `kind_name`."""
    specs = get_option_specs(ModelConfig)
    unsupported_options = (name for name, spec in specs.items() if kind_name not in spec.kinds)
    if option := find_changed_option(config, unsupported_options):
        kinds = " and ".join(
            plural for kind, plural in _PLURAL_BY_KIND.items() if kind in specs[option].kinds
        )
        raise SettingsError(f"{get_flag_name(option)} is for {kinds}, not --as {kind_name}")


def check_recluster_method(config: ModelConfig) -> None:
    """Refuse an unknown method, or an option that it cannot use. This needs no records."""
    method = config.recluster
    if config.granularity != ModelConfig.granularity:
        option = find_changed_option(config, ("recluster", "linkage"))
        if option or (config.k and config.k.low == config.k.high):
            raise SettingsError(
                f"--granularity {config.granularity} selects among the automatic layers, "
                f"so it cannot be used with {get_flag_name(option) if option else 'a single -k'}"
            )
    if method == "auto":
        return
    unsupported_options = {"svd"} if config.uses_model_partition else {"k"} - options_of(method)
    if option := find_changed_option(config, unsupported_options):
        raise SettingsError(f"--recluster {method} cannot use {get_flag_name(option)}")


def check_algorithm_options(config: ModelConfig, algorithm: str, model_options: frozenset[str]) -> None:
    """Refuse `radius` and `linkage` unless the online model or the batch algorithm reads them."""
    batch_options = set() if config.recluster in BUILTIN_METHODS else options_of(config.recluster)
    unsupported_options = {"radius", "linkage"} - model_options - batch_options
    if option := find_changed_option(config, sorted(unsupported_options)):
        methods = f"--algorithm {algorithm} nor --recluster {config.recluster}"
        raise SettingsError(f"{get_flag_name(option)} applies to neither {methods}")
