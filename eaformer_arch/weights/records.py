"""The network record in a weights file: the class name, and its arguments as JSON.

The name is looked up among the classes that the program has already defined. A file never causes an import.
"""

import json
from typing import Any

from ..network import EAFormer
from ..network.registry import NotImportedError

RECORD_KEY = "eaformer_network"


def make_network_record(network_class: type[EAFormer], arguments: dict[str, Any]) -> dict[str, str]:
    """Return the metadata entry that records `network_class` and its `arguments`."""
    return {RECORD_KEY: json.dumps({"type": network_class.__name__, "arguments": arguments}, default=str)}


def parse_record(text: str) -> tuple[str, dict[str, Any]]:
    """The class's name and its arguments. Raises ValueError."""
    try:
        record = json.loads(text)
        return str(record["type"]), dict(record["arguments"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError("its record of the network's arguments is corrupt") from None


def find_class(name: str) -> type[EAFormer]:
    """Find an EAFormer subclass by name.

    Of duplicates, as after a notebook cell is rerun, the newest wins.
    """
    classes = [EAFormer]
    for network_class in classes:
        classes.extend(network_class.__subclasses__())
    if not (matches := [network_class for network_class in classes if network_class.__name__ == name]):
        raise NotImportedError(
            f"it needs the subclass {name!r:.80}; import the module that defines it (--import my_network)"
        )
    return EAFormer if name == EAFormer.__name__ else matches[-1]
