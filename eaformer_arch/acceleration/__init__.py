"""Ways to run faster that not every machine offers. One that cannot work costs a log line, never the run."""
