"""Settings for the Kafka client that all the Python peers use."""

_NO_TELEMETRY = {"enable.metrics.push": "false"}
# By default a consumer whose queue has filled fetches nothing for a second, and so runs dry.
CONSUMER = {**_NO_TELEMETRY, "fetch.queue.backoff.ms": "10"}
# The observer looks for the marker where the Java client would put it.
PRODUCER = {**_NO_TELEMETRY, "partitioner": "murmur2_random"}
