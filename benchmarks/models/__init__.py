"""The metrics on the bundled models' cards."""
