"""`tidemill explain`: the lines of a described plan, as text, DOT or Mermaid. Users' text is quoted in each."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from tidemill.cli.terminal import counted, printable

Described: TypeAlias = dict[str, Any]

_LABEL = 60


def _text(plan: Described) -> Iterator[str]:
    yield f"The job {plan['job']!r}"
    for step in plan["steps"]:
        inputs = f" of {' and '.join(map(str, step['inputs']))}" * bool(step["inputs"])
        lines = [
            _detail(step),
            *[f"takes {counted(step['shuffles'], 'shuffle')}"] * bool(step["shuffles"]),
            *(f"keeps state for {cause}" for cause in step["grows_with"]),
            f"gives a {step['output']} of {_columns(step)}",
            *(f"is served as {_served(query)}" for query in plan["queries"] if query["step"] == step["id"]),
        ]
        yield ""
        yield printable(f"{step['id']:>2}. {_heading(step)}{inputs}  ({step['site']})")
        yield from (f"      {printable(line)}" for line in lines if line)


def _dot(plan: Described) -> Iterator[str]:
    def quoted(*lines: str) -> str:
        escaped = (re.sub(r'["\\]', r"\\\g<0>", printable(line)).replace("&", "&amp;") for line in lines)
        return '"' + "\\n".join(escaped) + '"'

    looks = {"source": "shape=cylinder", "step": "shape=box", "query": 'shape=box, style="rounded,filled"'}
    yield f"digraph {quoted(plan['job'])} {{"
    yield from (f'  {part} [fontname="sans-serif", fontsize=11];' for part in ("node", "edge"))
    yield from (f"  {box.id} [{looks[box.kind]}, label={quoted(*box.lines)}];" for box in _boxes(plan))
    for arrow in _arrows(plan):
        yield f"  {arrow.start} -> {arrow.end} [label={quoted(' ' + arrow.label)}{', penwidth=3' * arrow.shuffles}];"
    yield "}"


def _mermaid(plan: Described) -> Iterator[str]:
    def quoted(*lines: str) -> str:
        # All that Mermaid, Markdown or HTML could act on is written as a number.
        unsafe = r"[^\w ,.=-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) "
        return (
            '"' + "<br>".join(re.sub(unsafe, lambda char: f"#{ord(char[0])};", printable(line)) for line in lines) + '"'
        )

    shapes = {"source": "[({})]", "step": "[{}]", "query": "([{}])"}
    yield "flowchart TD"
    yield from (f"  {box.id}{shapes[box.kind].format(quoted(*box.lines))}" for box in _boxes(plan))
    for arrow in _arrows(plan):
        yield f"  {arrow.start} {'==>' if arrow.shuffles else '-->'}|{quoted(arrow.label)}| {arrow.end}"


DIAGRAMS: dict[str, Callable[[Described], Iterator[str]]] = {"text": _text, "dot": _dot, "mermaid": _mermaid}


class _Box(NamedTuple):
    id: str
    kind: str
    lines: list[str]


class _Arrow(NamedTuple):
    start: str
    end: str
    carries: str
    shuffles: bool

    @property
    def label(self) -> str:
        return self.carries + ", shuffled" * self.shuffles


def _boxes(plan: Described) -> Iterator[_Box]:
    for step in plan["steps"]:
        detail = _detail(step)
        lines = [_heading(step), detail[:_LABEL] + "…" * (len(detail) > _LABEL), step["site"]]
        yield _Box(f"step{step['id']}", "source" if step["source"] else "step", list(filter(None, lines)))
    for number, query in enumerate(plan["queries"], start=1):
        yield _Box(f"query{number}", "query", [f"query {query['name']}"])


def _arrows(plan: Described) -> Iterator[_Arrow]:
    outputs = {step["id"]: step["output"] for step in plan["steps"]}
    for step in plan["steps"]:
        for each in step["inputs"]:
            yield _Arrow(f"step{each}", f"step{step['id']}", outputs[each], step["shuffles"] > 0)
    for number, query in enumerate(plan["queries"], start=1):
        yield _Arrow(f"step{query['step']}", f"query{number}", query["kind"], False)


def _heading(step: Described) -> str:
    return f"{step['name']} {step['source']}" if step["source"] else str(step["name"])


def _detail(step: Described) -> str:
    """Without what the heading says."""
    return str(step["detail"].removeprefix(f"read {step['source']}" if step["source"] else step["name"]).strip())


def _columns(step: Described) -> str:
    return ", ".join(f"{name}: {dtype}" for name, dtype in step["columns"].items()) or "whole records"


def _served(query: Described) -> str:
    key = f", by {', '.join(query['key'])}" * (query["kind"] == "table" and bool(query["key"]))
    return f"the query {query['name']!r}{key}{', with versions' * query['versions']}"
