"""Which rows `get` and `watch` ask for: a query, a key and filters, from the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from tidemill.cli.options import Pairs, option, together
from tidemill.client import AsyncClient, AsyncQuery
from tidemill.errors import SetupError

# A key may start with a hyphen, and `-hello` would be read as `-h`.
TAKING_ANY_KEY = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


@dataclass(frozen=True)
class Asked:
    query: AsyncQuery
    described: dict[str, Any]
    conditions: Sequence[tuple[str, str]]
    order: str | None
    limit: int | None

    def filters(self, **options: object) -> dict[str, list[str]]:
        """`options` replace the order and the limit. A column may have the name of either."""
        given = {"order": self.order, "limit": self.limit, **options}
        filters: dict[str, list[str]] = {}
        for name, value in [*self.conditions, *((name, str(value)) for name, value in given.items() if value)]:
            filters.setdefault(name, []).append(value)
        return filters


async def ask(
    client: AsyncClient, query: str, key: Sequence[str], where: Sequence[str], order: str | None, limit: int | None
) -> Asked:
    described = await client.describe("query", query)
    if len(key) > len(described["key"]):
        for flag in (each.partition("=")[0] for each in key if each.startswith("--")):
            raise click.NoSuchOption(flag)
        has = f"the key ({', '.join(described['key'])})" if described["key"] else "one row and no key"
        raise SetupError(f"The query {query!r} has {has}, so {key[-1]!r} is one value too many.")
    conditions = [(name, f"eq.{value}") for name, value in zip(described["key"], key, strict=False)]
    conditions += [each.partition("=")[::2] for each in where]
    try:
        "".join([order or "", *key, *where]).encode()
    except UnicodeEncodeError:
        raise SetupError("A key or a filter is not UTF-8. Give a value of a column of bytes in base64.") from None
    return Asked(client[query], described, conditions, order, limit)


def _query(context: click.Context, parameter: click.Parameter, given: str) -> str:
    if given == "-h":
        click.echo(context.get_help())
        context.exit()
    if given.startswith("-"):
        raise click.NoSuchOption(given.partition("=")[0])
    return given


def _where(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> Sequence[str]:
    if not all("." in each.partition("=")[2] for each in given):
        raise click.BadParameter("give COLUMN=TEST.VALUE, such as n=gte.10, word=like.t* or city=is.null.")
    return given


selection_options = together(
    click.argument("query", callback=_query),
    click.argument("key", nargs=-1),
    option(
        "--where",
        metavar="FILTER",
        multiple=True,
        type=Pairs(),
        callback=_where,
        help="Such as n=gte.10. The tests are eq, neq, gt, gte, lt, lte, like, ilike, in.(a,b) and is.null, each "
        "also after not. Repeat it for more.",
    ),
    option("--order", metavar="COLUMNS", help="Such as n.desc,word."),
    option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N rows."),
)
