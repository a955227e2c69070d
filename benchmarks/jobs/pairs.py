"""The functions of the map-reduce workload. Every engine imports them, so that all do the same work."""


def mapper(event):
    yield event["key"], (1, event["value"])


def reducer(key, pairs):
    count = total = 0
    for n, value in pairs:
        count += n
        total += value
    return count, total
