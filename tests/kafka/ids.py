"""Input for the jobs that count unique ids by key, and the right answers in plain Python."""

from collections import Counter


def ids(start, end, keys=10):
    return [{"id": number, "key": f"k{number % keys}"} for number in range(start, end)]


def counts_of(records):
    return [{"key": key, "n": n} for key, n in sorted(Counter(record["key"] for record in records).items())]


def assert_exactly_once(job, worker, records):
    """Each record is counted once, over HTTP and in whichever sinks the job has."""
    assert worker.synced("counts") == counts_of(records)
    if "counts" in job.sinks:
        assert job.kafka.table(job.sink("counts"), "key") == counts_of(records)
    if "copy" in job.sinks:
        assert sorted(job.kafka.values(job.sink("copy")), key=lambda record: record["id"]) == records
