"""`make gpu-check`: the functional checks and the timings that need a GPU."""
