"""Continuous MapReduce: write a job as if its input were a finished table, and its results stay current."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidemill.api import *  # noqa: F403
else:

    def __getattr__(name):
        # Loaded on first use, because the command must set up Polars's allocator before Polars is imported.
        if name == "testing":
            return import_module("tidemill.testing")
        api = import_module("tidemill.api")
        if name not in ("__all__", *api.__all__):
            raise AttributeError(f"module 'tidemill' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__():
        return __getattr__("__all__")
