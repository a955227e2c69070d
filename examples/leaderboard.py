"""A live leaderboard: a FastAPI application with a job inside it.

pip install fastapi uvicorn
uvicorn --app-dir examples leaderboard:app --timeout-graceful-shutdown 1
curl localhost:8000/scores --json '[{"player": "ada", "points": 30}]'
curl localhost:8000/top
curl -N localhost:8000/top/live
"""

import json
from contextlib import aclosing, asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

import tidemill as tm

TOP_TEN = {"order": "points.desc", "limit": 10}


class Score(BaseModel):
    player: str
    points: int = Field(ge=0, le=1_000_000)


job = tm.Job("leaderboard")
scores = job.stream("scores", Score)
job.query("players", scores.group_by("player").reduce(points=tm.sum("points"), games=tm.count()))


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with tm.start(job) as app.state.client:  # Its state is in .tidemill/. To scale out, add kafka="HOST:PORT".
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(tm.DataError)
async def refuse(request, error):
    return JSONResponse({"detail": str(error)}, 400)


@app.post("/scores", status_code=204)
async def add_scores(scores: list[Score], idempotency_key: Annotated[str | None, Header()] = None):
    await app.state.client.send("scores", scores, idempotency_key=idempotency_key)


@app.get("/top")
async def top():
    return await app.state.client["players"].rows(TOP_TEN)


@app.get("/players/{name:path}")
async def player(name: str):
    if row := await app.state.client["players"].get(name):
        return row
    raise HTTPException(404, "This player has no score yet.")


@app.get("/top/live")
async def live_top():
    """Server-sent events: the whole top ten, whenever it changes."""

    async def events():
        board = {}
        async with aclosing(app.state.client["players"].subscribe(TOP_TEN)) as changes:
            async for change in changes:
                if change.reset:
                    board.clear()
                for key in change.deletes:
                    del board[key["player"]]
                board.update((row["player"], row) for row in change.upserts)
                ranked = sorted(board.values(), key=lambda row: (-row["points"], row["player"]))
                yield f"data: {json.dumps(ranked)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
