"""Scoring protocols and their reports. Needs no BasicSR, and torch only for LPIPS."""
