"""The network. It imports only torch and itself, so the directory can be copied into another project."""

from .backends.settings import single_pass, strip_size
from .config import NetworkConfig
from .eaformer import EAFormer
from .model import AFNM, BDCA, DMFEF
from .registry import register_part

__all__ = ["AFNM", "BDCA", "DMFEF", "EAFormer", "NetworkConfig", "register_part", "single_pass", "strip_size"]
