"""A subscriber that shares no code with the client: it reads server-sent events, and keeps a copy."""

import json
from http.client import HTTPConnection


class Subscriber:
    def __init__(self, url, path, key, cursor=None, rows=None, **headers):
        self.key, self.cursor, self.copy, self.resets = key, cursor, dict(rows or {}), 0
        self._connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
        self._connection.request("GET", path, headers={**headers, **({"Last-Event-ID": cursor} if cursor else {})})
        self.response = self._connection.getresponse()

    def next(self):
        """Apply one event. None if the stream has ended."""
        fields = {}
        while (line := self.response.readline()) not in (b"\n", b"") or (line and "data" not in fields):
            name, _, value = line.decode().partition(": ")
            fields[name] = value.strip()
        if not line:
            return None
        event, self.cursor = json.loads(fields["data"]), fields["id"]
        if event["reset"]:
            self.copy, self.resets = {}, self.resets + 1
        for key in event["deletes"]:
            assert list(key) == self.key
            del self.copy[self._key_of(key)]  # A delete of a row that it never had is a fault.
        for row in event["upserts"]:
            assert self.copy.get(self._key_of(row)) != row, "An upsert was repeated."
            self.copy[self._key_of(row)] = row
        return event

    def until_ready(self):
        events = [self.next()]
        while not events[-1]["ready"]:
            events.append(self.next())
        return events

    def until(self, rows):
        """Return the events that it takes for the copy to have just these rows."""
        wanted, events = self.keyed(rows), []
        while self.copy != wanted:
            events.append(self.next())
            assert events[-1], "The stream has ended."
        return events

    def keyed(self, rows):
        return {self._key_of(row): row for row in rows}

    def close(self):
        self.response.close()
        self._connection.close()

    def _key_of(self, row):
        return json.dumps([row[name] for name in self.key])
