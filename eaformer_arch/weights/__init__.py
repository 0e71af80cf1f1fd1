"""Weights files: formats, bundled and named models, conversion and export."""
