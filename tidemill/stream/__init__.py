"""Joins operators, state and connectors: the job API, the plan, the worker loop, commit and recovery."""
