"""Random jobs. Each step is written twice: for Tidemill, and as SQL for the oracle."""

from dataclasses import dataclass, replace
from itertools import count

import polars as pl

import tidemill as tm
from tests.engine.oracle import FIELDS, LATEST, SOURCES, TABLE

NO_RECORD = "NULL::VARCHAR AS src, NULL::BIGINT AS pos"
_NUMBERS = ("int", "big", "wide", "decimal", "bool")
_ORDERED = ("int", "big", "text", "float", "bool", "date", "time", "decimal")
# The kind that is missing here is a mean, whose last bit may differ, so that nothing may depend on it.
_EXACT = (*_ORDERED, "wide", "list", "record")
OWN_SUMS = [
    lambda name: tm.Aggregator(name, pl.Expr.sum),
    lambda name: tm.Aggregator(name, pl.Expr.sum, scale=lambda partial, weight: partial * weight),
]


@dataclass(frozen=True)
class Both:
    relation: object
    sql: str  # Gives `src`, `pos` and the columns.
    kinds: dict
    changing: bool = False
    unique: tuple | None = None  # Columns that no two rows share.
    rejects: frozenset = frozenset()  # SQL for the source and offset of what the steps so far reject.
    shuffled: bool = False  # Whether its rows have no record.
    ordered: bool = False  # Whether `pos` is their order of arrival.
    joins: int = 0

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
        self._pool += [self._source(TABLE)] * 2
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
        kinds = {"id": "int", **{column: field.kind for column, field in FIELDS.items()}}
        if name == TABLE:
            return Both(
                self.job.table(name, schema, key="id", format=self.format), LATEST, kinds, True, ("id",), ordered=True
            )
        relation = self.job.stream(name, schema, format=self.format, on_code_error="reject")
        return Both(relation, f"SELECT * FROM {name}", kinds, unique=("id",), ordered=True)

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
            *[self._reduce] * 7,
            *[self._join] * 5,
            *(
                self._top,
                self._top,
                self._top,
                self._unique,
                self._unique,
                self._cogroup,
                self._map_reduce,
                self._collate,
            ),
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
            return rows.then(rows.relation.explode(name), rows.kinds | {name: "int"}, made, unique=None, ordered=False)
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
        return Both(
            left.union(right),
            sql,
            kinds,
            rows.changing or other.changing,
            None,
            rows.rejects | other.rejects,
            rows.shuffled or other.shuffled,
            joins=rows.joins + other.joins,
        )

    def _rejecting(self, rows, relation, holds):
        failing = f"SELECT src, pos FROM ({rows.sql}) WHERE ({holds}) IS NOT TRUE"
        return rows.then(relation, rows.kinds, where=holds, rejects=rows.rejects | {failing})

    def _require(self, rows):
        condition, sql = self._condition(rows)
        return (
            None
            if rows.changing or rows.shuffled
            else self._rejecting(rows, rows.relation.require(condition, sql), sql)
        )

    def _failing(self, rows):
        """Code that fails on negative numbers."""
        if rows.changing or rows.shuffled or not (name := self._one(rows, "int")):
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
        return rows.then(
            relation, kinds | {name: "bool"}, {name: f"{read} IS NULL"}, ordered=rows.ordered and not rows.changing
        )

    def _flat_map(self, rows):
        if not (read := self._one(rows, "int")):
            return None
        (kinds, schema), name = self._kept_by_python(rows), self._name()

        def repeat(row):
            for copy in range(abs(row[read] or 0) % 4):
                row[name] = copy // 2
                yield row

        made = {name: f"unnest(range(abs(ifnull({read}, 0))::BIGINT % 4)) // 2"}
        return rows.then(
            rows.relation.flat_map(repeat, schema | {name: int}),
            kinds | {name: "int"},
            made,
            unique=None,
            ordered=False,
        )

    def _map_batches(self, rows):
        (kinds, schema), (condition, sql) = self._kept_by_python(rows), self._condition(rows)
        relation = rows.relation.map_batches(lambda frame: frame.filter(condition), schema)
        return rows.then(relation, kinds, {"pos": "NULL::BIGINT"}, where=sql, ordered=False)

    def _aggregate(self, rows):
        options = [(tm.count(), "count(*)", "int")]
        name = self._random.choice(list(rows.kinds))
        kind = rows.kinds[name]
        options.append((tm.count(name), f"count({name})", "int"))
        if kind in _NUMBERS or kind == "float":
            number = f"{name}::INTEGER" if kind == "bool" else name
            options += [(tm.sum(name), f"sum({number})", kind if kind in ("float", "decimal") else "wide")] * 2
            options += [(tm.mean(name), f"avg({number})", "mean")]
        if kind in _EXACT:
            options.append((tm.n_unique(name), f"count(DISTINCT {name})", "int"))
        if kind == "int":
            options += [(tm.var(name), f"var_samp({name})", "mean"), (tm.std(name), f"stddev_samp({name})", "mean")]
            options.append((tm.quantile(name, 0.5), f"quantile_disc({name}, 0.5)", "int"))
            options.append((OWN_SUMS[self._random.randrange(2)](name), f"sum({name})", "int"))
            if not rows.changing:
                options.append((tm.approx_n_unique(name), f"count(DISTINCT {name})", "int"))
                options.append((tm.approx_quantile(name, 0.5), f"quantile_disc({name}::DOUBLE, 0.5)", "float"))
        if kind == "bool":
            options += [(tm.any(name), f"bool_or({name})", kind), (tm.all(name), f"bool_and({name})", kind)] * 2
        present = "true"
        if kind in _ORDERED:
            options += [(tm.min(name), f"min({name})", kind), (tm.max(pl.col(name)), f"max({name})", kind)]
            if self._random.random() < 0.4:
                by = self._one(rows, *_ORDERED)
                present = f"{name} IS NOT NULL"
                options = []
                if rows.ordered and self._random.random() < 0.7:
                    options += [(tm.first(name), f"first({name} ORDER BY pos)", kind)]
                    options += [(tm.last(name), f"last({name} ORDER BY pos)", kind)]
                    options += [(tm.collect(name), f"list({name} ORDER BY pos)", "list")] * (kind == "int")
                else:
                    present += f" AND {by} IS NOT NULL"
                    options += [(tm.min_by(name, by), f"first({name} ORDER BY {by}, {name})", kind)]
                    options += [(tm.max_by(name, by), f"last({name} ORDER BY {by}, {name})", kind)]
        aggregate, sql, kind = self._random.choice(options)
        if self._random.random() < 0.3:
            condition, where = self._condition(rows)
            return aggregate.filter(condition), f"{sql} FILTER ({present} AND {where})", kind
        return aggregate, f"{sql} FILTER ({present})", kind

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
        return Both(relation, sql, kinds, True, tuple(keys), rows.rejects, True, joins=rows.joins)

    def _shuffled(self, relation, sql, kinds, *inputs, changing=True, unique=None, joins=0):
        rejects = frozenset().union(*(rows.rejects for rows in inputs))
        sql = f"SELECT {NO_RECORD}, {', '.join(kinds)} FROM ({sql})"
        joins += sum(rows.joins for rows in inputs)
        return Both(relation, sql, kinds, changing, unique, rejects, True, joins=joins)

    def _keep(self, rows, names):
        return rows.then(rows.relation.select(names), {name: rows.kinds[name] for name in names})

    def _top(self, rows):
        if not (names := self._some(rows, (*_ORDERED, "wide"), 1, 5)):
            return None
        rows, random = self._keep(rows, names), self._random
        per = names[: min(len(names) - 1, random.choice([0, 0, 1, 2]))]
        by = names[len(per) :][: random.randint(1, 2)]
        n, descending, ties = random.choice([1, 2, 5]), [random.random() < 0.5 for _ in by], random.random() < 0.3
        order = [f"{name} {'DESC' if down else 'ASC'} NULLS LAST" for name, down in zip(by, descending, strict=True)]
        order += [] if ties else [f"{name} NULLS LAST" for name in names if name not in (*by, *per)]
        rank = self._name()
        window = f"PARTITION BY {', '.join(per) or 1} ORDER BY {', '.join(order)}"
        place = f"{'rank' if ties else 'row_number'}() OVER ({window})"
        shown = {rank: "int"} if random.random() < 0.5 else {}
        relation = rows.relation.top(n, by, per=per, descending=descending, ties=ties, rank=rank if shown else None)
        # On the right of a join, DuckDB would take the name of the rank for a column of the left side.
        sql = f"SELECT *, {place} AS {rank} FROM ({rows.sql}) QUALIFY {place} <= {n}"
        return self._shuffled(relation, sql, rows.kinds | shown, rows, unique=rows.unique)

    def _unique(self, rows):
        if not (subset := self._some(rows, _EXACT, 1, 2)):
            return None
        keep = self._random.choice(["first", "last", "none"])
        if not rows.ordered and keep != "none":
            rows = self._keep(rows, subset)
        test = {
            "first": "pos IS NULL OR pos = min(pos)",
            "last": "pos IS NULL OR pos = max(pos)",
            "none": "1 = count(*)",
        }[keep]
        test += f" OVER (PARTITION BY {', '.join(subset)})"
        sql = f"SELECT DISTINCT {', '.join(rows.kinds)} FROM ({rows.sql}) QUALIFY {test}"
        return self._shuffled(rows.relation.unique(subset, keep), sql, rows.kinds, rows, unique=tuple(subset))

    def _sides(self, rows):
        """Another relation with new names, and pairs of columns that can meet."""
        other = self._random.choice(self._pool)
        pairs = {name: self._one(other, rows.kinds[name]) for name in self._some(rows, _ORDERED, 1, 2)}
        pairs = {theirs: name for name, theirs in pairs.items() if theirs}
        if not pairs or rows.joins + other.joins > 1:
            return None
        names = {
            name: self._name()
            for name in dict.fromkeys([*pairs, *(other.unique or ()), *self._some(other, _EXACT, 0, 2)])
        }
        kinds = {new: other.kinds[old] for old, new in names.items()}
        other = other.then(
            other.relation.select(**{new: old for old, new in names.items()}),
            kinds,
            {new: old for old, new in names.items()},
        )
        return other, {name: names[theirs] for theirs, name in pairs.items()}

    def _join(self, rows):
        if not (sides := self._sides(rows)):
            return None
        (other, pairs), how = sides, self._random.choice(["inner", "left", "right", "full", "semi", "anti"])
        rows = self._keep(rows, list(dict.fromkeys([*pairs, *(rows.unique or ()), *self._some(rows, _EXACT, 0, 2)])))
        right = other.relation
        if self._random.random() < 0.2 and (name := next((each for each in pairs if rows.kinds[each] == "int"), None)):
            pairs, column = {name: self._name()}, self._name()
            right = pl.DataFrame({pairs[name]: [1, 1, 2, 99, None], column: ["a", "b", "c", "d", "e"]})
            sql = f"FROM (VALUES (1, 'a'), (1, 'b'), (2, 'c'), (99, 'd'), (NULL, 'e')) t({pairs[name]}, {column})"
            other = Both(right, sql, {pairs[name]: "int", column: "text"})
        dropped = {"full": (), "right": pairs, "semi": other.kinds, "anti": other.kinds}.get(how, pairs.values())
        kinds = {name: kind for name, kind in (rows.kinds | other.kinds).items() if name not in dropped}
        on = " AND ".join(f"{left} = {right}" for left, right in pairs.items())
        sql = f"SELECT {', '.join(kinds)} FROM ({rows.sql}) l {how} JOIN ({other.sql}) r ON {on}"
        relation = rows.relation.join(right, left_on=list(pairs), right_on=list(pairs.values()), how=how)
        changing = repr(relation).startswith("<table")
        return self._shuffled(relation, sql, kinds, rows, other, changing=changing, joins=1)

    def _cogroup(self, rows):
        if not (sides := self._sides(rows)):
            return None
        other, pairs = sides
        (ours, theirs), *_ = pairs.items()
        key, left, right = self._name(), self._name(), self._name()

        def sizes(value, left_rows, right_rows):
            if len(left_rows) != 2:
                yield {key: value, left: len(left_rows), right: len(right_rows)}

        schema = {key: rows.relation.schema[ours], left: int, right: int}
        relation = rows.relation.with_columns(**{key: ours}).cogroup(
            other.relation.rename({theirs: key}), key, sizes, schema
        )
        both = (
            f"SELECT {ours} AS {key}, true AS l FROM ({rows.sql}) UNION ALL SELECT {theirs}, false FROM ({other.sql})"
        )
        counts = f"count(*) FILTER (l) AS {left}, count(*) FILTER (NOT l) AS {right}"
        sql = f"SELECT {key}, {counts} FROM ({both}) GROUP BY 1 HAVING {left} != 2"
        return self._shuffled(
            relation, sql, {key: rows.kinds[ours], left: "int", right: "int"}, rows, other, unique=(key,)
        )

    def _map_reduce(self, rows):
        if not ((by := self._one(rows, "text", "int", "date")) and (number := self._one(rows, "int"))):
            return None

        def mapper(row):
            yield row[by], (1, row[number] or 0)

        def combiner(key, values):
            return tuple(map(sum, zip(*values, strict=True)))

        def reducer(key, values):
            count, total = combiner(key, values)
            return total if count != 2 else None

        relation = rows.relation.map_reduce(
            mapper, reducer, self._random.choice([combiner, None]), key=rows.relation.schema[by], value=int
        )
        key, value = self._name(), self._name()
        columns = f"{by} AS {key}, sum(ifnull({number}, 0)) AS {value}"
        sql = f"SELECT {columns} FROM ({rows.sql}) GROUP BY 1 HAVING count(*) != 2"
        kinds = {key: rows.kinds[by], value: "int"}
        return self._shuffled(relation.rename({"key": key, "value": value}), sql, kinds, rows, unique=(key,))

    def _collate(self, rows):
        if not (name := self._one(rows, "int", "text")):
            return None
        size = self._name()
        relation = rows.relation.collate(
            lambda table: table.select(pl.col(name).max(), pl.len().cast(pl.Int64).alias(size))
        )
        sql = f"SELECT max({name}) AS {name}, count(*) AS {size} FROM ({rows.sql})"
        return self._shuffled(relation, sql, {name: rows.kinds[name], size: "int"}, rows)
