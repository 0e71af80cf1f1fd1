"""Image I/O and metadata, option files, atomic writes and thread pools. Does not import torch."""
