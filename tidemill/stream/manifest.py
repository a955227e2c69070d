"""Each shard keeps a description of the job that made its state. A job that would misread that state is refused."""

import difflib
import hashlib
import json
from collections.abc import Mapping
from io import StringIO
from typing import Any

import polars as pl

from tidemill.errors import StateError
from tidemill.operators.contract import Show
from tidemill.schema import spell
from tidemill.state.keys import Shards
from tidemill.state.store import FORMAT, Store, Writes, require_format
from tidemill.stream.node import Node, columns_in_use, upstream
from tidemill.stream.plan import Plan, Query

_RESET = "Undo the change, or rebuild the state from the input with `tidemill reset`."


def fingerprint(plan: Plan, sinks: Mapping[str, str]) -> str:
    """The same for workers that may share a group."""
    return _digest([FORMAT, {name: _lines(query, _exact) for name, query in plan.own_queries.items()}, sinks])


class Manifest:
    """A table keeps the name that it was first given, whichever queries go."""

    def __init__(self, plan: Plan, sinks: Mapping[str, str], store: Store, shards: Shards) -> None:
        """`sinks` has each query's topic by its id, so that one which was deleted and made again counts as new."""
        self._plan = plan
        self._queries = {name: _describe(query) for name, query in plan.own_queries.items()}
        stored = {shard: store.notes(shard, "job").get("manifest") for shard in shards.owned}
        earlier = [kept for kept in stored.values() if kept]
        self.table_names: dict[Node, str] = {}
        self.ever_named: set[str] = set()
        for kept in earlier:
            self._adopt(kept)
        for name, query in sorted(plan.own_queries.items()):
            for index, node in enumerate(self._tables(query)):
                self.table_names.setdefault(node, f"{name}.{index}")
            self._queries[name]["tables"] = [self.table_names[node] for node in self._tables(query)]
        self.ever_named |= set(self.table_names.values())

        self.new_sinks = {name for kept in earlier for name in sinks if kept["sinks"].get(name) != sinks[name]}
        past_sinks = {topic for kept in earlier for topic in kept["past_sinks"]}
        for name in self.new_sinks:
            if sinks[name] in past_sinks and not plan.queries[name].only_grows:
                raise StateError(
                    f"The job ran without the sink of {name!r}, so that topic may keep rows that have gone since. "
                    "Delete the topic, or use another: it is then filled with all rows."
                )
        self._current = {
            "format": FORMAT,
            "polars": pl.__version__,
            "queries": self._queries,
            "ever_named": sorted(self.ever_named),
            "sinks": dict(sinks),
            "past_sinks": sorted(
                past_sinks | ({topic for kept in earlier for topic in kept["sinks"].values()} - set(sinks.values()))
            ),
        }
        self._outdated = [shard for shard, kept in stored.items() if kept != self._current]

    def write(self, writes: Writes) -> None:
        for shard in self._outdated:
            writes.note(shard, "job", "manifest", self._current)
        self._outdated.clear()

    def _tables(self, query: Query) -> list[Node]:
        return [node for node in upstream(query.ends) if node in self._plan.tables]

    def _adopt(self, kept: Mapping[str, Any]) -> None:
        require_format(kept["format"], "The job's state")
        # An expression's exact form is comparable only within one version of Polars.
        compared = "exact" if kept["polars"] == pl.__version__ else "shape"
        differences = []
        for name, now in self._queries.items():
            before = kept["queries"].get(name)
            if before is None:
                differences.append(f"The query {name!r} is new, and has not seen the input so far.")
            elif before[compared] != now[compared]:
                diff = [line for line in difflib.ndiff(before["text"], now["text"]) if line[0] in "+-"]
                differences += [
                    f"The query {name!r} differs:",
                    *(diff or ["  in an option or a value of an expression"]),
                ]
        if differences:
            raise StateError(
                "\n".join([f"The job {self._plan.name!r} is not the one that made its state.", *differences, _RESET])
            )
        for name, query in self._plan.own_queries.items():
            for node, table in zip(self._tables(query), kept["queries"][name]["tables"], strict=True):
                taken = any(other is not node and its == table for other, its in self.table_names.items())
                if taken or self.table_names.setdefault(node, table) != table:
                    raise StateError(
                        f"The query {name!r} shares its tables otherwise than when they were made. {_RESET}"
                    )
        self.ever_named |= set(kept["ever_named"])


def _describe(query: Query) -> dict[str, Any]:
    return {
        "text": [line[:300] for line in _lines(query, str)],
        "exact": _digest(_lines(query, _exact)),
        "shape": _digest(_lines(query, lambda expr: str(sorted(set(expr.meta.root_names()))))),
    }


def _lines(query: Query, show: Show) -> list[str]:
    """Each step, with the columns that this query takes from it."""
    nodes, in_use = upstream(query.ends), columns_in_use(query.ends)
    lines = []
    for index, node in enumerate(nodes):
        inputs = [nodes.index(each) + 1 for each in node.inputs]
        of = f" of steps {inputs}" if inputs not in ([], [index]) else ""
        columns = ", ".join(f"{name}: {spell(node.schema[name])}" for name in sorted(in_use[node]))
        lines.append(f"{node.operator.describe(show)}{of} -> {columns}")
    return lines


def _exact(expr: pl.Expr) -> str:
    text = str(expr)
    if "python_udf" not in text:
        return json.dumps(json.loads(expr.meta.serialize(format="json"), object_hook=_unordered))
    # As with `map`, the body of a Python function is no part of the description. All around it is.
    inputs = expr.meta.pop()
    for each in inputs:
        text = text.replace(str(each), "", 1)
    matches = "is_in" in text or "contains_any" in text
    return f"{text}{[_sorted_values(each) if matches and each.meta.is_literal() else _exact(each) for each in inputs]}"


def _unordered(part: dict[str, Any]) -> dict[str, Any]:
    """Values to match may come from a set, whose order differs between processes."""
    if any(name in str(part.get("function")) for name in ("IsIn", "ContainsAny")) and "Literal" in part["input"][1]:
        part["input"][1] = _sorted_values(pl.Expr.deserialize(StringIO(json.dumps(part["input"][1])), format="json"))
    return part


def _sorted_values(literal: pl.Expr) -> list[str]:
    values = pl.select(literal).to_series()
    return sorted(map(repr, values.explode() if values.dtype == pl.List else values))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
