"""The script behind `-reducer aggregate`. It reads sorted lines of `FUNCTION:KEY`, a tab and a value."""

import sys
from collections.abc import Callable, Iterator
from itertools import groupby

_FUNCTIONS: dict[bytes, Callable[[Iterator[bytes]], bytes]] = {
    b"LongValueSum": lambda values: b"%d" % sum(map(int, values)),
    b"LongValueMax": lambda values: b"%d" % max(map(int, values)),
    b"LongValueMin": lambda values: b"%d" % min(map(int, values)),
    b"DoubleValueSum": lambda values: b"%r" % sum(map(float, values)),
    b"StringValueMax": max,
    b"StringValueMin": min,
    b"UniqValueCount": lambda values: b"%d" % len(set(values)),
}


def main() -> None:
    lines = (line.removesuffix(b"\n").partition(b"\t") for line in sys.stdin.buffer)
    for key, own in groupby(lines, lambda line: line[0]):
        function, _, name = key.partition(b":")
        shown = repr(key.decode(errors="replace"))
        if function not in _FUNCTIONS:
            sys.exit(f"The key {shown} must start with one of {b':, '.join(_FUNCTIONS).decode()}:")
        try:
            sys.stdout.buffer.write(b"%b\t%b\n" % (name, _FUNCTIONS[function](line[2] for line in own)))
        except ValueError as error:
            sys.exit(f"A value of the key {shown} is no number: {error}")


if __name__ == "__main__":
    main()
