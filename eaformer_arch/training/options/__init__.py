"""Option files: read safely, overridden, completed and checked before a run creates anything."""
