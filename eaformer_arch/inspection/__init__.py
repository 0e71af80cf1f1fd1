"""A network's parameter count and cost, and a visualization of its intermediate features."""
