"""A table's record on its way to a topic."""

from typing import Self


class KeyedValue(bytes):
    """A value like any other, which also knows the Kafka key to write it under."""

    key: bytes

    def under(self, key: bytes) -> Self:
        self.key = key
        return self
