"""The plan as plain data, for `/v1/plan` and `tidemill explain`."""

from typing import Any

from tidemill.objects import shown_type
from tidemill.stream.outputs import served_schema
from tidemill.stream.plan import Plan, Query


def describe_plan(plan: Plan) -> dict[str, Any]:
    steps = [
        {
            "id": step.number,
            "name": step.name,
            "source": step.source,
            "site": step.site,
            "detail": step.detail,
            "inputs": step.inputs,
            "output": "table" if step.nodes[-1].retracts else "stream",
            "columns": {name: shown_type(dtype) for name, dtype in step.columns.items()},
            "shuffles": sum(node in plan.tables for node in step.nodes),
            "grows_with": step.grows_with,
        }
        for step in plan.job_steps
    ]
    queries = [{**describe_query(query), "step": plan.steps[query.node].number} for query in plan.own_queries.values()]
    return {"job": plan.name, "steps": steps, "queries": queries}


def describe_query(query: Query) -> dict[str, Any]:
    return {
        "name": query.name,
        "kind": "table" if query.view else "stream",
        "columns": {name: shown_type(dtype) for name, dtype in served_schema(query).items()},
        "key": query.served_key,
        "order": [f"{name}.{'desc' if descending else 'asc'}" for name, descending in (query.order or {}).items()],
        "versions": query.versions is not None,
    }
