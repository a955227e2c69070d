"""How quickly Tidemill serves, and what that costs its job. Run `python -m benchmarks.serving`."""
