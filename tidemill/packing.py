"""Plain Python data as msgpack, so that it comes back as it went in, or is refused. Nothing is pickled.

An instance of a dataclass, a named tuple or an enum is stored as its class's name and its fields. Reading never
imports or calls anything: where no loaded class has that name, it gives the plain fields.
"""

import dataclasses
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack

MAX_DEPTH = 64

_INSTANCE = 0
_classes: dict[str, type | None] = {}
_FACTORIES: list[Any] = [None, int, float, str, list, set, dict, Counter, deque]  # Of a defaultdict, stored by place.
_PLAIN = "Use numbers, text, bytes, dates, tuples, lists, sets, dicts or dataclasses"
_WAYS_OUT = {
    "coroutine": "Write the function as `async def`, and await the call in it",
    "generator": "Make a list of it",
}


def _zoned(parts: list[Any]) -> datetime:
    moment = datetime.fromisoformat(parts[0]).replace(fold=parts[1])
    return moment.replace(tzinfo=ZoneInfo(parts[2])) if parts[2] else moment


def _with_factory(items: defaultdict[Any, Any]) -> list[Any]:
    if items.default_factory not in _FACTORIES:
        raise TypeError("a defaultdict is stored only with a factory such as int, list or set. Make a dict of it")
    return [_FACTORIES.index(items.default_factory), dict(items)]


# Each type's code in the stored format, how it becomes simpler data, and the way back.
_KINDS: dict[type, tuple[int, Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (1, list, tuple),
    set: (2, lambda items: sorted(items, key=pack), set),
    frozenset: (3, lambda items: sorted(items, key=pack), frozenset),
    int: (4, hex, lambda text: int(text, 16)),  # Only one beyond 64 bits comes here.
    Decimal: (5, str, Decimal),
    datetime: (6, lambda at: [at.isoformat(), at.fold, getattr(at.tzinfo, "key", None)], _zoned),
    date: (7, date.isoformat, date.fromisoformat),
    time: (8, time.isoformat, time.fromisoformat),
    timedelta: (9, lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)),
    UUID: (10, str, UUID),
    Counter: (11, dict, Counter),
    OrderedDict: (12, dict, OrderedDict),
    complex: (13, lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    Fraction: (14, lambda number: list(number.as_integer_ratio()), lambda parts: Fraction(*parts)),
    defaultdict: (15, _with_factory, lambda parts: defaultdict(_FACTORIES[parts[0]], parts[1])),
    deque: (16, lambda items: [list(items), items.maxlen], lambda parts: deque(*parts)),
}
_ATOMS = {type(None), bool, int, float, str, bytes}
_pack_atoms = msgpack.Packer().pack
_as_extension = partial(tuple.__new__, msgpack.ExtType)
_READERS = {code: read for code, _, read in _KINDS.values()}


def pack(value: Any, as_key: bool = False, depth: int = 0) -> bytes:
    """Equal keys have equal bytes, whatever the order of their dicts. Raises TypeError or ValueError."""
    # The usual case, in a quarter of the time. A float in a key must be made canonical first.
    if type(value) is tuple and (_ATOMS - {float} if as_key else _ATOMS).issuperset(map(type, value)):
        with suppress(OverflowError):
            return bytes(_pack_atoms(_as_extension((_KINDS[tuple][0], _pack_atoms(value)))))
    if depth > MAX_DEPTH:
        raise ValueError(f"a value nests more than {MAX_DEPTH} deep, or contains itself")

    def extension(item: Any) -> Any:
        code, simpler = _simplified(item)
        return msgpack.ExtType(code, pack(simpler, as_key, depth + 1))

    return msgpack.packb(_canonical(value) if as_key else value, strict_types=True, default=extension)  # type: ignore[no-any-return]


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, ext_hook=_extension, strict_map_key=False)


def _simplified(value: Any) -> tuple[int, Any]:
    kind = type(value)
    if kind in _KINDS:
        code, simplify, _ = _KINDS[kind]
        return code, simplify(value)
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    elif isinstance(value, enum.Enum):
        fields = {"value": value.value}
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        fields = dict(zip(kind._fields, value, strict=True))
    else:
        way_out = "Call its tolist()" if kind.__module__ == "numpy" else _WAYS_OUT.get(kind.__name__, _PLAIN)
        raise TypeError(f"a value of type {kind.__name__} cannot be stored. {way_out}")
    _classes[name := _name_of(kind)] = kind
    return _INSTANCE, [name, list(fields), list(fields.values())]


def _extension(code: int, data: bytes) -> Any:
    if code != _INSTANCE:
        return _READERS[code](unpack(data))
    name, names, values = unpack(data)
    if name not in _classes:
        _classes[name] = {_name_of(kind): kind for kind in _loaded_classes(object, set())}.get(name)
    kind: Any = _classes[name]
    if dataclasses.is_dataclass(kind):
        instance: Any = object.__new__(kind)  # type: ignore[arg-type]
        for field, value in zip(names, values, strict=True):
            object.__setattr__(instance, field, value)
        return instance
    if kind and issubclass(kind, enum.Enum):
        return kind(*values)
    return tuple.__new__(kind, values) if kind and issubclass(kind, tuple) else _Fields(zip(names, values, strict=True))


class _Fields(dict[str, Any]):
    """Stands for an instance whose class is not loaded, also as a dict's key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


def _name_of(kind: type) -> str:
    """The job's own file has one module name under the command, and another as a script."""
    return f"{'__main__' if kind.__module__ == '__tidemill_job__' else kind.__module__}:{kind.__qualname__}"


def _loaded_classes(base: type, seen: set[type]) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(base)
    for kind in subclasses:
        if kind not in seen:
            seen.add(kind)
            if dataclasses.is_dataclass(kind) or issubclass(kind, enum.Enum | tuple):
                yield kind
            yield from _loaded_classes(kind, seen)


def _canonical(value: Any) -> Any:
    if type(value) is float:  # As in a typed column, the zeros are one key, and so are all NaNs.
        return math.nan if math.isnan(value) else value + 0.0
    if type(value) is dict:
        return {key: _canonical(value[key]) for key in sorted(value, key=pack)}
    return list(map(_canonical, value)) if type(value) is list else value
