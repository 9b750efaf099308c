"""How designs are cut into jobs and calls, and what the jobs ask for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardiuq.core.errors import InputError
from cardiuq.store.spec import Part, Spec
from cardiuq.study import batches
from cardiuq.study.sizing import Limits, batch_seconds, job_count
from cardiuq.study.tally import Tally

WAVE = "waves/01"


def spec(runs, **batching):
    parts = {WAVE: Part("history_matching", "first_wave", "wave 1", runs)}
    return Spec("study.yaml", {}, "f", ["y"], {}, [], False, parts=parts, **batching)


def cost(seconds):
    return Tally("f", 1, 1, 0, 0, seconds, seconds, 100.0)


@pytest.mark.parametrize(
    ("study", "seconds", "jobs"),
    [
        (spec(150, least_batch=64), 0.02, 1),
        (spec(100_000, least_batch=64), 0.03, 5),
        (spec(150), 60, 15),
        (spec(150), 7200, 150),
        (spec(150, calls=8), 7200, 8),
    ],
)
def test_jobs_take_ten_minutes_unless_one_run_or_call_takes_longer(study, seconds, jobs):
    assert job_count(study, WAVE, cost(seconds), 600, 100) == jobs


@given(st.integers(10, 60), st.integers(1, 80), st.integers(1, 9))
def test_a_functions_calls_are_the_same_for_any_number_of_jobs(runs, count, jobs):
    study = spec(runs, calls=count)
    shares = [np.flatnonzero(batches.owners(study, runs, jobs) == job) for job in range(1, jobs + 1)]
    made = [call.tolist() for rows in shares if len(rows) for call in batches.calls(study, rows, runs)]
    assert sorted(made) == [call.tolist() for call in np.array_split(np.arange(runs), count) if len(call)]


@pytest.mark.parametrize(
    ("runs", "least", "seconds"), [(150, 1, 5.0), (100_000, 64, 1e-4), (100_000, 64, 0.5)]
)
def test_slow_runs_are_saved_one_by_one_and_many_make_few_files(monkeypatch, runs, least, seconds):
    made = []
    monkeypatch.setattr(batches.time, "perf_counter", lambda: seconds * sum(map(len, made)))
    for call in batches.calls(spec(runs, least_batch=least), np.arange(runs), runs):
        made.append(call)
    assert np.concatenate(made).tolist() == list(range(runs))
    assert len(made) == runs if least == 1 else len(made) < 400


def test_requests_follow_measurements_double_on_retry_and_keep_to_the_limits():
    limits = Limits(min_minutes=10, max_minutes=600, min_memory_mb=2000, max_memory_mb=16000)
    seconds = batch_seconds(spec(20), WAVE, cost(1800), 20)
    # Three times the run, the slowest run again, and half a minute to start.
    assert [limits.minutes(seconds, attempt) for attempt in (1, 2, 3, 4)] == [121, 242, 484, 600]
    assert [limits.memory_mb(4000, attempt) for attempt in (1, 2, 3)] == [6500, 13000, 16000]
    assert (limits.minutes(1, 1), limits.minutes(None, 1), limits.memory_mb(None, 1)) == (10, 120, 2000)


@pytest.mark.parametrize("measured", [None, cost(1)])
def test_a_run_can_reach_its_own_time_limit_within_its_job(measured):
    assert batch_seconds(spec(20, time_limit_s=36000), WAVE, measured, 20) > 36000


def test_a_limit_that_is_not_a_whole_number_is_refused():
    with pytest.raises(InputError, match="max_minutes is 2d"):
        Limits.read({"max_minutes": "2d"})
