"""For testing jobs and aggregators."""

from tidemill.testing.driver import Driver
from tidemill.testing.laws import check_aggregator

__all__ = ["Driver", "check_aggregator"]
