"""Operators take batches and the tables handed to them, and return batches. They do no I/O."""
