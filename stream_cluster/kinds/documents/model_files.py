"""The files of an `--embed` model, in a directory or at one revision of a Hugging Face repository."""

import hashlib
import json
import mmap
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_cluster.errors import InputError

TOKENIZER_PATH = "tokenizer.json"
_LOCATION_PATTERN = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")
"""In ONNX's protobuf encoding, the key and the value's length of an entry of a tensor's `external_data`."""


@dataclass
class ModelFiles:
    directory: Path
    repository: str | None
    """None for a local directory. Otherwise `directory` is the cache's, and is named by the commit."""
    used_paths: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def from_name(cls, model: str, revision: str | None) -> ModelFiles:
        """Open a directory, or a repository at the commit `revision`, by default its latest."""
        is_repository_pinned = revision is not None and not revision.startswith("sha256:")
        if Path(model).expanduser().is_dir() and not is_repository_pinned:
            return cls(Path(model).expanduser().resolve(), None)
        if model.startswith((".", "/", "~")):
            raise InputError(f"--embed {model}: no such directory")
        if (path := _download_file(model, TOKENIZER_PATH, revision)) is None:
            raise InputError(f"--embed {model}: the repository needs {TOKENIZER_PATH}")
        return cls(path.parent, model)

    def find_file(self, name: str) -> Path | None:
        """Return None only if the model is known not to have the file. A failed download raises."""
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"--embed: {self.directory} refers to {name!r}, which is outside the model")
        path = (
            _download_file(self.repository, name, self.directory.name)
            if self.repository
            else self.directory / name
        )
        if path is None:
            # Mark it as the client does for the hub itself, so that a mirror's model also loads offline.
            marker = self.directory.parent.parent / ".no_exist" / self.directory.name / name
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        if path is None or not path.is_file():
            return None
        self.used_paths[name] = path
        return path

    def require_file(self, *names: str) -> Path:
        """Return the first of `names` that the model has."""
        if path := next(filter(None, map(self.find_file, names)), None):
            return path
        raise InputError(f"--embed: {self.repository or self.directory} needs {' or '.join(names)}")

    def read_json(self, name: str) -> Any:
        """Return an empty object if the model has no such file."""
        return json.loads(path.read_bytes()) if (path := self.find_file(name)) else {}

    def require_external_weights(self, graph_path: Path) -> None:
        """Fetch the files in which the ONNX graph keeps its tensors."""
        names = set()
        with graph_path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
            for match in _LOCATION_PATTERN.finditer(graph):
                length = sum((byte & 127) << 7 * index for index, byte in enumerate(match[1]))
                names.add(graph[match.end() : match.end() + length].decode())
        for name in sorted(names):
            self.require_file((graph_path.parent.relative_to(self.directory) / name).as_posix())

    def compute_revision(self) -> str:
        """Return the repository's commit, or a digest of the directory's files that have been used."""
        if self.repository:
            return self.directory.name
        digest = hashlib.sha256()
        for name, path in sorted(self.used_paths.items()):
            with path.open("rb") as file:
                digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()}"


def _download_file(repository: str, name: str, revision: str | None) -> Path | None:
    from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

    try:
        # The cache remembers that a commit lacks a file, so a pinned model needs no network.
        if revision and try_to_load_from_cache(repository, name, revision=revision) is _CACHED_NO_EXIST:
            return None
        return Path(hf_hub_download(repository, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client raises hub, OS and HTTP errors
        # A mirror may answer 404 without the hub's error code, which the client reports as an outage.
        if (
            revision
            and isinstance(cause := error.__cause__, HfHubHTTPError)
            and cause.response.status_code == 404
        ):
            return None
        raise InputError(
            f"--embed {repository}: not a directory, and the hub download of {name} failed: "
            f"{summarize_error(error)}"
        ) from None


def summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
