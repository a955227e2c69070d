"""Random jobs. Each step is written twice: for Tidemill, and as SQL for the oracle."""

from dataclasses import dataclass, replace
from itertools import count

import polars as pl

import tidemill as tm
from tests.engine.oracle import FIELDS, SOURCES

NO_RECORD = "NULL::VARCHAR AS src, NULL::BIGINT AS pos"
_NUMBERS = ("int", "big", "wide", "decimal", "bool")
_ORDERED = ("int", "big", "text", "float", "bool", "date", "time", "decimal")
# The kind that is missing here is a mean, whose last bit may differ, so that nothing may depend on it.
_EXACT = (*_ORDERED, "wide", "list", "record")


@dataclass(frozen=True)
class Both:
    relation: object
    sql: str  # Gives `src`, `pos` and the columns.
    kinds: dict
    changing: bool = False
    unique: tuple | None = None  # Columns that no two rows share.
    rejects: frozenset = frozenset()  # SQL for the source and offset of what the steps so far reject.

    def then(self, relation, kinds, made=None, where="true", **changes):
        """`made` has the SQL of the columns that do not pass unchanged."""
        made = made or {}
        columns = ", ".join(f"{made.get(name, name)} AS {name}" for name in ("src", "pos", *kinds))
        unique = self.unique if all(name in kinds and name not in made for name in self.unique or ()) else None
        sql = f"SELECT {columns} FROM (SELECT * FROM ({self.sql}) WHERE {where})"
        return replace(self, **{"relation": relation, "sql": sql, "kinds": kinds, "unique": unique, **changes})


class RandomJob:
    def __init__(self, random):
        self._random, self._numbers = random, count()
        self.format, self.lists_ids = random.choice(["json", "msgpack"]), random.random() < 0.7
        self.job, self.queries = tm.Job("random"), {}
        self._pool = [self._source(name) for name in SOURCES]
        for name, source in zip(SOURCES, self._pool, strict=True):
            if self.lists_ids:
                self._query(f"ids_{name}", source.then(source.relation.select("id"), {"id": "int"}))
        for number in range(random.randint(1, 3)):
            rows = random.choice(self._pool)
            for _ in range(random.randint(1, 5)):
                self._pool.append(rows := self._step(rows))
            self._query(f"q{number}", rows)

    @property
    def answers(self):
        return {name: f"SELECT {', '.join(rows.kinds)} FROM ({rows.sql})" for name, rows in self.queries.items()}

    @property
    def rejects(self):
        return {sql for rows in self.queries.values() for sql in rows.rejects}

    def _source(self, name):
        schema = {"id": int, **{column: field.declared for column, field in FIELDS.items()}}
        relation = self.job.stream(name, schema, format=self.format, on_code_error="reject")
        kinds = {"id": "int", **{column: field.kind for column, field in FIELDS.items()}}
        return Both(relation, f"SELECT * FROM {name}", kinds, unique=("id",))

    def _query(self, name, rows):
        key = None
        if rows.unique is not None and self._random.random() < 0.4:
            key = list(dict.fromkeys([*self._some(rows, _EXACT, 0, 1), *reversed(rows.unique)]))
        self.job.query(name, rows.relation, key=key, history="1d")
        self.queries[name] = rows

    def _step(self, rows):
        steps = [
            *(self._compute, self._selector, self._narrow, self._rename, self._filter, self._explode, self._unnest),
            *(self._union, self._require, self._failing, self._map, self._flat_map, self._map_batches),
            *[self._reduce] * (3 if rows.changing else 6),
        ]
        while not (after := self._random.choice(steps)(rows)):
            pass
        return after

    def _name(self):
        return f"c{next(self._numbers)}"

    def _some(self, rows, kinds, least, most):
        names = [name for name, kind in rows.kinds.items() if kinds is None or kind in kinds]
        return self._random.sample(names, min(len(names), self._random.randint(least, most)))

    def _one(self, rows, *kinds):
        return next(iter(self._some(rows, kinds, 1, 1)), None)

    def _condition(self, rows):
        name = self._random.choice(list(rows.kinds))
        column = pl.col(name)
        options = {
            "int": [(column % 2 == 0, f"{name} % 2 = 0"), (column < 3, f"{name} < 3")],
            "wide": [(column > 2, f"{name} > 2")],
            "text": [(column.is_in({"a", "a b", ""}), f"{name} IN ('a', 'a b', '')")],
            "bool": [(column, name)],
        }
        return self._random.choice(options.get(rows.kinds[name], [(column.is_not_null(), f"{name} IS NOT NULL")]))

    def _expression(self, rows):
        name = self._random.choice(list(rows.kinds))
        column, kind = pl.col(name), rows.kinds[name]
        options = {
            "int": [(column.abs() % 3, f"abs({name}) % 3", "int"), (column.fill_null(1), f"ifnull({name}, 1)", "int")],
            "text": [(column + "x", f"{name} || 'x'", "text")],
            "float": [(-column, f"-{name}", "float")],
            "list": [(column.list.len().cast(pl.Int64), f"len({name})", "int")],
            "record": [(column.struct["y"], f"{name}.y", "text")],
        }
        anywhere = [(column, name, kind), (*self._condition(rows), "bool"), (pl.lit(2, pl.Int64), "2::BIGINT", "int")]
        return self._random.choice(options.get(kind, []) * 3 + anywhere)

    def _compute(self, rows):
        expr, sql, kind = self._expression(rows)
        name = self._random.choice([self._name(), self._random.choice(list(rows.kinds))])
        if self._random.random() < 0.6:
            return rows.then(rows.relation.with_columns(**{name: expr}), rows.kinds | {name: kind}, {name: sql})
        kept = {each: rows.kinds[each] for each in self._some(rows, None, 0, 4) if each != name}
        return rows.then(rows.relation.select(*kept, **{name: expr}), kept | {name: kind}, {name: sql})

    def _selector(self, rows):
        if self._random.random() < 0.5:
            full = " AND ".join(f"{name} IS NOT NULL" for name in rows.kinds)
            made = {(name := self._name()): full}
            relation = rows.relation.with_columns(pl.all_horizontal(pl.all().is_not_null()).alias(name))
            return rows.then(relation, rows.kinds | {name: "bool"}, made)
        made = {name: f"ifnull({name}, 'a')" for name, kind in rows.kinds.items() if kind == "text"}
        return rows.then(rows.relation.with_columns(pl.selectors.string().fill_null("a")), rows.kinds, made)

    def _narrow(self, rows):
        dropped = self._some(rows, None, 1, 3)
        kinds = {name: kind for name, kind in rows.kinds.items() if name not in dropped}
        if not kinds:
            return None
        use_drop = self._random.random() < 0.5
        return rows.then(rows.relation.drop(dropped) if use_drop else rows.relation.select(pl.exclude(dropped)), kinds)

    def _rename(self, rows):
        old = self._some(rows, None, 1, 2)
        names = dict(zip(old, old[::-1] if len(old) == 2 else [self._name()], strict=True))
        kinds = {names.get(name, name): kind for name, kind in rows.kinds.items()}
        renamed = rows.then(rows.relation.rename(names), kinds, {new: f"was.{name}" for name, new in names.items()})
        return replace(renamed, sql=f"{renamed.sql} was")

    def _filter(self, rows):
        condition, sql = self._condition(rows)
        return rows.then(rows.relation.filter(condition), rows.kinds, where=sql)

    def _explode(self, rows):
        if name := self._one(rows, "list"):
            made = {name: f"unnest(ifnull({name}, [NULL]))"}
            return rows.then(rows.relation.explode(name), rows.kinds | {name: "int"}, made, unique=None)
        return None

    def _unnest(self, rows):
        if not (record := self._one(rows, "record")) or f"{record}_x" in rows.kinds or f"{record}_y" in rows.kinds:
            return None
        kinds = {}
        for name, kind in rows.kinds.items():
            kinds |= {f"{name}_x": "int", f"{name}_y": "text"} if name == record else {name: kind}
        made = {f"{record}_{field}": f"{record}.{field}" for field in "xy"}
        return rows.then(rows.relation.unnest(record, separator="_"), kinds, made)

    def _union(self, rows):
        other = self._random.choice(self._pool)
        pairs = {name: self._one(other, rows.kinds[name]) for name in self._some(rows, _EXACT, 1, 4)}
        if not (pairs := {name: theirs for name, theirs in pairs.items() if theirs}):
            return None
        left, right = rows.relation.select(*pairs), other.relation.select(**dict(reversed(pairs.items())))
        sides = ((pairs, rows), (pairs.values(), other))
        sql = " UNION ALL ".join(f"(SELECT src, pos, {', '.join(names)} FROM ({side.sql}))" for names, side in sides)
        kinds = {name: rows.kinds[name] for name in pairs}
        return Both(left.union(right), sql, kinds, rows.changing or other.changing, None, rows.rejects | other.rejects)

    def _rejecting(self, rows, relation, holds):
        failing = f"SELECT src, pos FROM ({rows.sql}) WHERE ({holds}) IS NOT TRUE"
        return rows.then(relation, rows.kinds, where=holds, rejects=rows.rejects | {failing})

    def _require(self, rows):
        condition, sql = self._condition(rows)
        return None if rows.changing else self._rejecting(rows, rows.relation.require(condition, sql), sql)

    def _failing(self, rows):
        """Code that fails on negative numbers."""
        if rows.changing or not (name := self._one(rows, "int")):
            return None

        def check(row):
            if (row[name] or 0) < 0:
                raise ValueError(row[name])
            return row

        if self._random.random() < 0.5:
            relation = rows.relation.map(check, rows.relation.schema)
        else:  # The map keeps Polars from dropping a column that nothing reads, and its failure with it.
            cast = rows.relation.with_columns(pl.col(name).cast(pl.UInt32).cast(pl.Int64))
            relation = cast.map(dict, cast.schema)
        return self._rejecting(rows, relation, f"ifnull({name}, 0) >= 0")

    def _kept_by_python(self, rows):
        kept = dict.fromkeys([*(rows.unique or ()), *self._some(rows, None, 1, 4)])
        return {name: rows.kinds[name] for name in kept}, {name: rows.relation.schema[name] for name in kept}

    def _map(self, rows):
        (kinds, schema), name, read = self._kept_by_python(rows), self._name(), self._random.choice(list(rows.kinds))
        relation = rows.relation.map(lambda row: row | {name: row[read] is None}, schema | {name: bool})
        return rows.then(relation, kinds | {name: "bool"}, {name: f"{read} IS NULL"})

    def _flat_map(self, rows):
        if not (read := self._one(rows, "int")):
            return None
        (kinds, schema), name = self._kept_by_python(rows), self._name()

        def repeat(row):
            for copy in range(abs(row[read] or 0) % 4):
                row[name] = copy // 2
                yield row

        made = {name: f"unnest(range(abs(ifnull({read}, 0)) % 4)) // 2"}
        return rows.then(rows.relation.flat_map(repeat, schema | {name: int}), kinds | {name: "int"}, made, unique=None)

    def _map_batches(self, rows):
        (kinds, schema), (condition, sql) = self._kept_by_python(rows), self._condition(rows)
        relation = rows.relation.map_batches(lambda frame: frame.filter(condition), schema)
        return rows.then(relation, kinds, {"pos": "NULL::BIGINT"}, where=sql)

    def _aggregate(self, rows):
        options = [(tm.count(), "count(*)", "int")]
        name = self._random.choice(list(rows.kinds))
        kind = rows.kinds[name]
        options.append((tm.count(name), f"count({name})", "int"))
        if kind in _NUMBERS or (kind == "float" and not rows.changing):
            number = f"{name}::INTEGER" if kind == "bool" else name
            options += [(tm.sum(name), f"sum({number})", kind if kind in ("float", "decimal") else "wide")] * 2
            options += [(tm.mean(name), f"avg({number})", "mean")]
        if kind in _ORDERED and not rows.changing:
            options += [(tm.min(name), f"min({name})", kind), (tm.max(pl.col(name)), f"max({name})", kind)]
        aggregate, sql, kind = self._random.choice(options)
        if self._random.random() < 0.3:
            condition, where = self._condition(rows)
            return aggregate.filter(condition), f"{sql} FILTER ({where})", kind
        return aggregate, sql, kind

    def _reduce(self, rows):
        keys = {name: (pl.col(name), name, rows.kinds[name]) for name in self._some(rows, _EXACT, 0, 3)}
        if self._random.random() < 0.25 and (computed := self._expression(rows))[2] in _EXACT:
            keys[self._name()] = computed
        outputs = {self._name(): self._aggregate(rows) for _ in range(self._random.randint(0 if keys else 1, 4))}
        groups = rows.relation.group_by(**{name: key[0] for name, key in keys.items()}) if keys else rows.relation
        relation = groups.reduce(**{name: output[0] for name, output in outputs.items()})
        columns = ", ".join(f"{sql} AS {name}" for name, (_, sql, _) in (keys | outputs).items())
        by = f" GROUP BY {', '.join(str(place + 1) for place in range(len(keys)))}" if keys else ""
        sql = f"SELECT {NO_RECORD}, * FROM (SELECT {columns} FROM ({rows.sql}){by})"
        kinds = {name: kind for name, (_, _, kind) in (keys | outputs).items()}
        return Both(relation, sql, kinds, True, tuple(keys), rows.rejects)
