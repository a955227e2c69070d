"""A batch run of one query over one source."""

import tidemill as tm


def evaluate(steps, schema, records, **options):
    """Return the frames of the query that `steps` makes of the source, and of `_rejected`."""
    job = tm.Job("test")
    job.query("result", steps(job.stream("rows", schema, **options)))
    results = job.evaluate(rows=records)
    return results["result"], results["_rejected"]


def rows_of(steps, schema, records, **options):
    """The query's rows, where nothing may be rejected."""
    result, rejected = evaluate(steps, schema, records, **options)
    assert rejected.rows() == []
    return result.rows()
