"""Pairing, image sets and patches. Needs no torch."""
