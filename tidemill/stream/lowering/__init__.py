"""Turns each step of a job into nodes of the few primitive operators."""
