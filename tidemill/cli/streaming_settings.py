"""What Hadoop Streaming's flags and properties ask for. One that cannot be honoured is refused, not ignored."""

import os
import re
import sys
from argparse import Namespace
from dataclasses import replace

from tidemill.cli import streaming_aggregate
from tidemill.cli.streaming_keys import Order, Partitioner, key_parts
from tidemill.connectors.command import Command, command
from tidemill.errors import SetupError
from tidemill.operators.lines import split

_OLD_NAMES = {
    "map.input.file": "mapreduce.map.input.file",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.input.dir.recursive": "mapreduce.input.fileinputformat.input.dir.recursive",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "stream.num.reduce.output.fields": "stream.num.reduce.output.key.fields",
}
# Properties that would change the result, each with the only values that it may have.
_ONLY = {
    r"mapreduce\.output\.fileoutputformat\.compress": "false",
    r"stream\.map\.input\.ignoreKey": "true",
    r"stream\.(map|reduce)\.(input|output)": "text",
    r"stream\.stderr\.reporter\.prefix": "reporter:",
    r"mapreduce\.job\.output\.key\.comparator\.class": "KeyFieldBasedComparator",
    r"mapred\.partitioner\.class": "KeyFieldBasedPartitioner HashPartitioner",
    r"mapred\.input\.format\.class": "TextInputFormat",
    r"mapred\.output\.format\.class": "TextOutputFormat",
    r"mapred(uce)?\..*\.(key|value)\.class": "Text",
    r"textinputformat\.record\.delimiter|.*\.(group\.comparator\.class|groupfn\.class)|stream\.recordreader\..*": "",
    r"stream\..*\.(streamprocessor|writer\.class|reader\.class)|mapred\.(mapper|combiner|reducer)\.class": "",
}
_FLAGS_AS_PROPERTIES = {
    "numReduceTasks": "mapreduce.job.reduces",
    "partitioner": "mapred.partitioner.class",
    "inputformat": "mapred.input.format.class",
    "outputformat": "mapred.output.format.class",
    "io": "stream.map.input",
}
_MOST_REDUCERS, _MOST_FIELDS = 99_999, 999


class Settings:
    """Text here has one character for each byte, as the tasks' lines have."""

    def __init__(self, flags: Namespace) -> None:
        self._properties: dict[str, str] = {_OLD_NAMES.get(name, name): value for name, value in flags.properties}
        self._spelt = {_OLD_NAMES.get(name, name): f"-D {name}" for name, _ in flags.properties}
        for flag, name in _FLAGS_AS_PROPERTIES.items():
            if (value := getattr(flags, flag)) is not None:
                self._properties[name], self._spelt[name] = value, f"-{flag}"
        self._refuse_unsupported()
        self._cmdenv = dict(flags.cmdenv)

        self.reducers = 0 if flags.reducer == "NONE" else self._number("mapreduce.job.reduces", 1, 0, _MOST_REDUCERS)
        self._properties["mapreduce.job.reduces"] = str(self.reducers)
        combiner = None if flags.combiner == "aggregate" else flags.combiner  # Its output is no input for itself.
        self.mapper, self.combiner, self.reducer = map(self._command, (flags.mapper, combiner, flags.reducer))
        self.is_lazy: bool = flags.lazyOutput
        self.is_recursive = self._is("mapreduce.input.fileinputformat.input.dir.recursive", "true")

        self.map_output, self.reduce_output = (
            split(
                self._separator(f"stream.{task}.output.field.separator"),
                self._number(f"stream.num.{task}.output.key.fields", 1, 1, _MOST_FIELDS),
            )
            for task in ("map", "reduce")
        )
        self.reduce_input_separator = self._text("stream.reduce.input.field.separator")
        self.output_separator = self._text("mapreduce.output.textoutputformat.separator")
        within_key = self._separator("mapreduce.map.output.key.field.separator")
        self.order = Order(key_parts(self._sort_options(), within_key))
        by_fields = self._is("mapred.partitioner.class", "KeyFieldBasedPartitioner")
        self.partitioner = Partitioner(self.reducers, key_parts(self._partition_options(), within_key), by_fields)

    def for_task(self, script: Command, folder: str | None, number: int, file: str | None) -> Command:
        """With the properties in its environment, under their old names too. Only a map task has a file."""
        properties = self._properties | {
            "mapreduce.task.partition": str(number),
            "mapreduce.task.ismap": "true" if file else "false",
            "mapreduce.task.attempt.id": f"attempt_local_0001_{'m' if file else 'r'}_{number:06}_0",
            **({"mapreduce.map.input.file": file} if file else {}),
        }
        properties |= {old: properties[new] for old, new in _OLD_NAMES.items() if new in properties}
        env = {re.sub("[^0-9A-Za-z]", "_", name): value for name, value in properties.items()}
        return replace(script, env=env | self._cmdenv, folder=folder)

    def _command(self, given: str | None) -> Command | None:
        """None passes lines on."""
        if given is None or given == "NONE" or re.fullmatch(r"org\.apache\.[\w.]+\.Identity(Mapper|Reducer)", given):
            return None
        if re.fullmatch(r"(org|com)(\.\w+)+\.[A-Z]\w+", given):
            raise SetupError(f"{given} is a Java class, which cannot run here. Give a script that does the same.")
        words = [sys.executable, "-I", streaming_aggregate.__file__] if given == "aggregate" else given
        timeout = self._number("mapreduce.task.timeout", 600_000, 0, sys.maxsize) / 1000
        may_fail = self._is("stream.non.zero.exit.is.failure", "false")
        return replace(command(words, timeout=timeout or None), may_fail=may_fail)

    def _sort_options(self) -> str:
        has_class = "mapreduce.job.output.key.comparator.class" in self._properties
        return self._properties.get("mapreduce.partition.keycomparator.options", "") if has_class else ""

    def _partition_options(self) -> str:
        if count := self._number("num.key.fields.for.partition", 0, 0, _MOST_FIELDS):
            return f"-k1,{count}"
        return self._properties.get("mapreduce.partition.keypartitioner.options", "")

    def _refuse_unsupported(self) -> None:
        for name, value in self._properties.items():
            for pattern, allowed in _ONLY.items():
                if re.fullmatch(pattern, name) and not any(self._is(name, each) for each in allowed.split()):
                    way_out = f"It can only be {' or '.join(allowed.split())}" if allowed else "Leave it out"
                    raise SetupError(f"{self._spelt[name]} {value!r} is not supported. {way_out}.")

    def _is(self, name: str, value: str) -> bool:
        """A class may be given with its package."""
        return self._properties.get(name, "").strip().rpartition(".")[2].lower() == value.lower()

    def _number(self, name: str, default: int, least: int, most: int) -> int:
        given = self._properties.get(name, str(default)).strip()
        if not (re.fullmatch("[0-9]{1,18}", given) and least <= int(given) <= most):
            bounds = f"from {least}{f' to {most:,}' * (most < sys.maxsize)}"
            raise SetupError(f"{self._spelt[name]} takes a whole number {bounds}, not {given!r}.")
        return int(given)

    def _text(self, name: str) -> str:
        return os.fsencode(self._properties.get(name, "\t")).decode("latin-1")

    def _separator(self, name: str) -> str:
        if not (separator := self._text(name)):
            raise SetupError(f"{self._spelt[name]} is empty. Give a separator, or leave it out for a tab.")
        return separator
