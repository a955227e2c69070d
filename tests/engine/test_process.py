"""`process`: state, timers and `ttl`, on the driver's clock."""

from datetime import UTC, datetime

import pytest

import tidemill as tm
from tidemill.state.keys import Shards
from tidemill.stream.engine import Engine
from tidemill.testing import Driver

START = datetime(2030, 1, 1, tzinfo=UTC)


def job_of(function, ttl=None):
    job = tm.Job("test")
    events = job.stream("events", {"user": str, "n": int})
    job.query("out", events.group_by("user").process(function, {"user": str, "n": int}, ttl), history="30d")
    return job


def running_total(user, rows, state):
    state.value = (state.value or 0) + sum(row["n"] for row in rows)
    yield {"user": user, "n": state.value}


def when_quiet(user, rows, state):
    if state.timer:
        yield {"user": user, "n": (state.now - START).seconds}
    elif rows[-1]["n"]:
        state.set_timer("quiet", f"{rows[-1]['n']}s", clock="wall")
    else:
        state.cancel_timer("quiet")


def test_a_timer_fires_once_on_time_unless_replaced_or_cancelled():
    with Driver(job_of(when_quiet), start=START) as driver:
        driver.send("events", [{"user": user, "n": 60} for user in ("kept", "later", "sooner", "cancelled")])
        driver.advance("10s")
        driver.send("events", [{"user": "later", "n": 90}, {"user": "sooner", "n": 5}, {"user": "cancelled", "n": 0}])
        driver.restart()
        driver.advance("49s")
        assert driver.frame("out").rows() == [("sooner", 15)]
        driver.advance("1h")
        driver.restart()
        driver.advance("1h")
        assert driver.frame("out").rows() == [("sooner", 15), ("kept", 60), ("later", 100)]


def test_a_timer_that_came_due_while_the_job_was_down_fires_at_the_start(tmp_path):
    with Driver(job_of(when_quiet), start=START, state=tmp_path) as driver:
        driver.send("events", [{"user": "a", "n": 60}])
    with Driver(job_of(when_quiet), start=START.replace(minute=5), state=tmp_path) as driver:
        assert driver.frame("out").rows() == [("a", 300)]


def test_ttl_counts_from_the_last_row():
    with Driver(job_of(running_total, ttl="1m")) as driver:
        for pause in ("59s", "59s", "61s", "1s"):
            driver.send("events", [{"user": "a", "n": 1}])
            driver.restart()
            driver.advance(pause)
        assert driver.frame("out")["n"].to_list() == [1, 2, 3, 1]


def test_expired_keys_leave_the_store_with_no_input():
    def entries(driver):
        engine = Engine(driver.worker.setup, driver.store, Shards(1, frozenset({0})), {})
        return [table.rows().height for tables in engine.tables.values() for table in tables.values()]

    with Driver(job_of(running_total, ttl="1m"), shards=1) as driver:
        driver.send("events", [{"user": f"{n}", "n": 1} for n in range(500)])
        assert entries(driver) == [500, 500]
        driver.advance("61s")
        assert entries(driver) == [0, 0]


def test_nothing_is_kept_of_a_step_that_failed_halfway(tmp_path):
    broken = True

    def remember(user, rows, state):
        state.value = state.value or []
        for row in rows:
            state.value.append(row["n"])
            yield {"user": user, "n": len(state.value)}
            if broken and row["n"] == 5:
                raise ValueError("five")

    later = [{"user": "a", "n": n} for n in (4, 5, 6)]
    with Driver(job_of(remember), state=tmp_path) as driver:
        driver.send("events", [{"user": "a", "n": n} for n in (1, 2, 3)])
        with pytest.raises(tm.CodeError, match=r'test_process.py:\d+: ValueError: five\n.*\{"user":"a"\}'):
            driver.send("events", later)
        broken = False
        driver.restart()
        assert driver.frame("out")["n"].to_list() == [1, 2, 3]
        driver.send("events", later)
        assert driver.frame("out")["n"].to_list() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda state: setattr(state, "value", object()), "in state.value, a value of type object"),
        (lambda state: state.set_timer("t", "1s"), "give the timer clock='wall'"),
        (lambda state: state.set_timer("t", "soon", "wall"), "'soon' is no duration"),
        (lambda state: {"user": "a"}, "yield it"),
        (lambda state: [{"n": "1"}], "does not fit its schema"),
    ],
)
def test_mistakes_name_the_line_of_the_job(mistake, words):
    with pytest.raises(tm.CodeError, match=rf"test_process.py:\d+: .*{words}"):
        job_of(lambda user, rows, state: mistake(state)).evaluate(events=[{"user": "a"}])
