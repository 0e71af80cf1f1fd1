"""The benchmark catalogue, finding its sets on disk, and writing LMDBs. Needs no torch."""
