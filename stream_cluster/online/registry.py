"""The online models that learn the dense encoding, by the name that `--algorithm` takes."""

from pkgutil import resolve_name

from stream_cluster.core.schema import add_working_directory_to_path
from stream_cluster.errors import SettingsError
from stream_cluster.online.model import OnlineModel
from stream_cluster.settings import ModelConfig, format_suggestion

ALGORITHMS = {
    "kmeans": "online.kmeans:MiniBatchKMeans",
    "forel": "online.forel:Forel",
    "cobweb": "online.cobweb:Cobweb",
    "agglomerative": "online.agglomerative:Agglomerative",
}


def create_model(algorithm: str, config: ModelConfig) -> OnlineModel:
    return resolve_model_class(algorithm).from_settings(config)


def resolve_model_class(algorithm: str) -> type[OnlineModel]:
    """Import a built-in model by its name, or a user's model given as `module:Class`."""
    if ":" in algorithm:
        return _import_user_model(algorithm)
    if algorithm not in ALGORITHMS:
        choices = f"choose from {', '.join(ALGORITHMS)}, or give module:Class"
        raise SettingsError(f"--algorithm {algorithm!r}: {choices}{format_suggestion(algorithm, ALGORITHMS)}")
    model_class: type[OnlineModel] = resolve_name(f"stream_cluster.{ALGORITHMS[algorithm]}")
    return model_class


def _import_user_model(algorithm: str) -> type[OnlineModel]:
    add_working_directory_to_path()
    try:
        model_class = resolve_name(algorithm)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise SettingsError(f"--algorithm {algorithm!r}: {error}") from None
    if not (isinstance(model_class, type) and issubclass(model_class, OnlineModel)):
        raise SettingsError(f"--algorithm {algorithm!r} is not a subclass of stream_cluster.OnlineModel")
    if missing_methods := model_class.__abstractmethods__:
        raise SettingsError(f"--algorithm {algorithm!r} lacks {', '.join(sorted(missing_methods))}")
    return model_class
