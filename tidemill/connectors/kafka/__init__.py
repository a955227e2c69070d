"""Kafka, through aiokafka's connections, protocol and record batches.

Its consumer and producer classes are not used: the one builds an object per record, and the other can neither fence a
transaction by group generation nor be stopped while the broker is down.
"""
