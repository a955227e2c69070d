"""The public driver, with rows as tuples."""

from tidemill import testing
from tidemill.batch import collect
from tidemill.operators import reduce


def merge_as_if_large(monkeypatch):
    """Large merges run on Polars's other engine."""
    monkeypatch.setattr(reduce, "collect", lambda rows, groups=0: collect(rows, groups << 20))


class Driver(testing.Driver):
    def __init__(self, job, state, **options):
        super().__init__(job, state=state, **options)

    def rows(self, name, **filters):
        return self.frame(name, **filters).rows()
