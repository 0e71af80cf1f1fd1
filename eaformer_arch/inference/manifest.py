"""Records the source and settings of each result, so that `--skip-existing` never skips a stale one.

Each line holds three SHA-256 digests: of a result, of its source and of the settings. It is written before
the result and contains no path, so it stays valid after a kill or a rename.
"""

import hashlib
from collections import defaultdict
from pathlib import Path

from ..errors import InputError
from ..files.atomic import wrap_write_errors
from ..files.images import get_output_format

MANIFEST_NAME = ".eaformer-results"


def compute_fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class ResultManifest:
    def __init__(self, directory: Path, settings: str) -> None:
        self.path = directory / MANIFEST_NAME
        self.settings = settings
        self.origins: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for line in self.path.read_text("ascii", "replace").splitlines() if self.path.is_file() else []:
            if len(digests := line.split()) == 3:
                self.origins[digests[0]].add((digests[1], digests[2]))

    def add_result(self, result: Path, data: bytes, source_fingerprint: str) -> None:
        # A short append is atomic between processes. The leading newline ends a line that a full disk
        # truncated.
        with wrap_write_errors(self.path), self.path.open("a", encoding="ascii") as file:
            file.write(f"\n{compute_fingerprint(data)} {source_fingerprint} {self._hash_settings(result)}")

    def check_result(self, result: Path, source_fingerprint: str) -> None:
        """Raise InputError unless `result` was produced from this source with the current settings."""
        origins = self.origins.get(compute_fingerprint(result.read_bytes())) if result.is_file() else None
        if not origins:
            reason = "is not a recorded result, or was edited since"
        elif source_fingerprint not in {source for source, _ in origins}:
            reason = "is the result of another image"
        elif (source_fingerprint, self._hash_settings(result)) not in origins:
            reason = "was made with another model or other settings"
        else:
            return
        raise InputError(f"{result} exists, but {reason}; move it away, or pass --overwrite")

    def _hash_settings(self, result: Path) -> str:
        return compute_fingerprint(f"{self.settings} {get_output_format(result)}".encode())
