"""Restoring arrays and files. Needs no BasicSR."""
