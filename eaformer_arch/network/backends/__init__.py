"""Execution strategies. `EAFormer.forward` selects one for each call."""
