from datetime import datetime

import polars as pl

import tidemill as tm

job = tm.Job("metadata")
headers = pl.List(pl.Struct({"key": pl.String, "value": pl.Binary}))
schema = {"id": int, "_key": str, "_timestamp": datetime, "_headers": headers, "_partition": int, "_offset": int}
job.query(
    "places",
    job.stream("ids", schema).select(
        "id",
        key="_key",
        time=pl.col("_timestamp").dt.epoch("ms"),
        headers=pl.col("_headers").list.eval(
            pl.element().struct["key"] + "=" + pl.element().struct["value"].cast(pl.String)
        ),
        partition="_partition",
        offset="_offset",
    ),
)
