from tests.kafka.ids import ids
from tests.kafka.waiting import until


def test_metrics_count_committed_records_and_show_the_lag(kafka, deploy):
    job = deploy("count", partitions=2)
    worker = job.start(TRANSACTION_SECONDS=600)
    kafka.spread(job.input, [*ids(0, 40), b"junk", b"junk", b"junk"])
    worker.sync()

    def lag():
        return {(*sample.labels.items(), sample.value) for sample in worker.samples("tidemill_lag_records")}

    def lags(*values):
        return {(("partition", str(number)), ("source", "ids"), value) for number, value in enumerate(values)}

    assert [(each.labels, each.value) for each in worker.samples("tidemill_records_total")] == [({"source": "ids"}, 43)]
    assert worker.metric("tidemill_rejected_total") == 3
    assert lag() == lags(0, 0)

    worker.trap("before the transaction", "hold")
    kafka.append(job.input, ids(40, 41), partition=0)
    worker.await_trap("before the transaction")
    kafka.append(job.input, ids(41, 66), partition=1)
    until(lambda: lag() == lags(0, 25), "the lag to show")
    assert worker.metric("tidemill_records_total") == 43

    worker.release("before the transaction")
    worker.sync()
    assert (worker.metric("tidemill_records_total"), lag()) == (69, lags(0, 0))
