import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import cardiuq
from cardiuq.core.errors import InputError
from cardiuq.core.launcher import launcher
from cardiuq.external import command
from cardiuq.external.outputs import read_outputs
from cardiuq.external.process import MachineFault
from cardiuq.external.templates import Placeholders, numeral

ANSWER = 'echo "{\\"y\\": $1}" > out.json\n'


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    monkeypatch.setattr(command, "PROBES", 2)


@pytest.fixture
def build(tmp_path):
    """Write a study of a shell script whose baseline is a = 5, and return its simulator."""

    def call(script=ANSWER, **settings):
        (tmp_path / "model.sh").write_text(script)
        section = {
            "kind": "command",
            "command": ["sh", "model.sh", "{{a}}"],
            "results": "out.json",
        } | settings
        (tmp_path / "study.yaml").write_text(
            f"simulator: {json.dumps(section)}\noutputs: [y]\n"
            "parameters: {a: {prior: uniform, low: 0, high: 10}}\n"
        )
        simulator = cardiuq.load_study(tmp_path / "study.yaml").simulator
        simulator.work_in(tmp_path / "running", tmp_path / "failed")
        return simulator

    return call


def at_one(action):
    return f'if [ "$1" = 1.0 ]; then {action}; fi\n{ANSWER}'


def run(simulator, *values):
    return simulator.run(np.array(values, dtype=float)[:, None])


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    for _ in range(1000):
        if condition():
            return True
        time.sleep(0.02)
    return False


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_value_is_written_exactly(value):
    assert float(numeral(value)) == json.loads(numeral(value)) == value


def test_templates_leave_other_braces_and_dollars_alone():
    text = '{"m": {"a":{{a}}}} {{1, 2}, {3, 4}} ${a} $a {a} {{{ a }}} \\1'
    filled = '{"m": {"a":-0.00001}} {{1, 2}, {3, 4}} ${a} $a {a} {-0.00001} \\1'
    assert Placeholders("{{name}}", ["a"]).fill(text, {"a": -1e-5}) == filled
    assert Placeholders("@name@", ["a"]).fill("{{x}} @(t) @a@", {"a": 2.0}) == "{{x}} @(t) 2.0"


def test_values_reach_the_program_exactly_and_good_runs_leave_no_folder(build, tmp_path):
    (tmp_path / "in.template").write_bytes(b'{"y": {{a}}, "note": "\xe9"}\r\n')
    by_template = build(command=["cp", "in/put", "out.json"], templates={"in/put": "in.template"})
    for simulator in (by_template, build()):
        assert_array_equal(run(simulator, 0.1 + 0.2, 1e-300)["y"], [0.1 + 0.2, 1e-300])
    assert not list((tmp_path / "running").iterdir())


def test_no_shell_reads_the_arguments(build):
    word = "$(echo x); `y` > z"
    simulator = build(f"[ \"$2\" = '{word}' ] && {ANSWER}", command=["sh", "model.sh", "{{a}}", word])
    assert run(simulator, 2)["y"] == 2


@pytest.mark.parametrize(
    ("action", "status"),
    [
        ("exit 3", "exit_3"),
        ("ulimit -c 0; kill -SEGV $$", "crashed_SIGSEGV"),
        ("exit 0", "no_results"),
        ("echo '{\"y\": 1.' > out.json; exit", "unreadable_results"),
        ("echo '{\"y\": [1, 2]}' > out.json; exit", "unreadable_results"),
        ("echo '{}' > out.json; exit", "missing_output"),
        ("echo '{\"y\": -nan}' > out.json; exit", "not_finite"),
        ('echo \'{"y": 1, "status": "no capture"}\' > out.json; exit', "no_capture"),
    ],
)
def test_a_failure_is_named_and_keeps_its_stderr(build, tmp_path, action, status):
    (tmp_path / "out.json").write_text('{"y": 99}')  # From a run by hand.
    runs = run(build(at_one(f"echo diverged >&2; {action}"), files=["out.json"]), 2, 1, 3)
    assert list(runs.status) == ["ok", status, "ok"]
    assert_array_equal(runs["y"], [2, np.nan, 3])
    [kept] = (tmp_path / "failed").iterdir()
    assert kept.name.startswith(status)
    assert (kept / "stderr.txt").read_text() == "diverged\n"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("kill -KILL $$", "signal 9"),
        ("exit 143", "signal 15"),
        ("cp model.sh /dev/full; exit 1", "No space left on device"),
    ],
)
def test_a_fault_of_the_machine_is_no_verdict(build, action, message):
    with pytest.raises(MachineFault, match=message):
        run(build(at_one(action)), 2, 1)


def test_a_program_that_stops_working_gives_no_failed_runs(build, tmp_path):
    simulator = build(f"[ -e '{tmp_path}/down' ] && echo no server >&2 && exit 1\n{ANSWER}")
    assert run(simulator, 1).ok.all()
    (tmp_path / "down").touch()
    with pytest.raises(InputError, match=r"(?s)every point tried.*no server"):
        run(simulator, 2, 3)


def test_a_failing_baseline_is_not_taken_for_a_broken_program(build):
    assert list(run(build(f'[ "$1" = 5.0 ] && exit 1\n{ANSWER}'), 5).status) == ["exit_1"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["no-such-solver", "{{a}}"]}, r"line 1, simulator.command\[0\]: There is no program"),
        ({"command": ["./model.sh", "{{a}}"]}, "chmod"),
        ({"command": "sh model.sh {{ A }}"}, r"\{\{A\}\} is not among `parameters`. Did you mean 'a'"),
        ({"command": "sh model.sh {a}"}, r"parameters.a: .*Write \{\{a\}\}"),
        ({"command": "sh model.sh {{a}} > out.json"}, "No shell"),
        (
            {"script": "\n{{b}}", "templates": {"in": "model.sh"}},
            r"templates.in: model.sh, line 2: \{\{b\}\}",
        ),
        ({"templates": {"../in": "model.sh"}}, "inside"),
        ({"files": ["mesh.pts"]}, r"files\[0\].*No such file"),
        ({"files": ["."]}, "holds the study itself"),
        ({"script": "no-such-solver"}, r"(?s)cannot be started.*no-such-solver"),
        ({"script": "echo '{\"Y\": 1}' > out.json"}, "lack 'y'. Did you mean 'Y'"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(build, settings, message):
    with pytest.raises(InputError, match=message):
        run(build(**settings), 1)


def test_the_time_limit_ends_even_detached_processes(build, tmp_path):
    script = f"(setsid sleep 300 & echo $! > '{tmp_path}/pid'); sleep 300"
    assert list(run(build(script, time_limit_s=0.5), 1).status) == ["timed_out_after_0.5s"]
    assert not is_alive(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_killing_the_caller_ends_the_program(tmp_path, kill):
    code = (
        "from pathlib import Path; from cardiuq.external.process import execute; "
        "execute(['sh', '-c', 'sleep 300 & echo $! > new; mv new pid; wait'], Path.cwd(), None)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, start_new_session=True) as caller:
        assert eventually((tmp_path / "pid").exists)
        kill(caller.pid, signal.SIGKILL)
    assert eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_the_fingerprint_follows_every_input_but_not_the_time_limit(build, tmp_path):
    (tmp_path / "mesh").mkdir()
    files = {"in.template": "{{a}}", "mesh/nodes": "1", "big": "1", "post.py": "import lib", "lib.py": ""}

    def fingerprint(changes, **more):
        for name, text in (files | changes).items():
            (tmp_path / name).write_text(text)
        words = ["sh", "model.sh", "--then=post.py", "out.json"]
        settings = {"templates": {"in": "in.template"}, "files": "mesh", "links": "big"}
        return build(command=words, **settings, **more).fingerprint

    changed = [fingerprint({name: text + " "}) for name, text in files.items()]
    assert len({fingerprint({}), fingerprint({}, script="true"), *changed}) == len(files) + 2
    assert fingerprint({}) == fingerprint({"out.json": "{}", "notes": "x"}, time_limit_s=5)


def test_a_file_is_seen_only_if_listed_and_may_not_change_under_way(build, tmp_path):
    (tmp_path / "data").write_text('{"y": 7}')
    with pytest.raises(InputError, match="`files` must list"):
        run(build("cp data out.json"), 1)
    simulator = build("cp data out.json; echo spoilt > data", files=["data"])
    assert_array_equal(run(simulator, 1, 2)["y"], [7, 7])
    (tmp_path / "data").write_text('{"y": 80}')
    with pytest.raises(InputError, match="changed while"):
        run(simulator, 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("out.json", '{"y": [1.5], "p": {"z": null}, "log": "inf"}'),
        ("stdout", 'step {1}\n{"y": 0}\n{\n "y": 1.5,\n "p": {"z": inf}\n}\nbye'),
        ("out.csv", "p.z,label,y\n-inf,x,1.5\n"),
        ("out.csv", "output;value\ny;1,5\np.z;NaN\n"),
    ],
)
def test_outputs_are_read_from_text(tmp_path, name, text):
    (tmp_path / name.replace("stdout", "stdout.txt")).write_text(text)
    found = read_outputs(tmp_path, name, ["y", "p.z"])
    assert_array_equal([found["y"], found["p.z"]], [1.5, np.nan])


def test_outputs_are_read_from_netcdf_with_fill_values_missing(tmp_path):
    xr.Dataset({"y": 1.5, "v": ("t", [1, 2])}).to_netcdf(tmp_path / "out.nc")
    group = xr.Dataset({"z": ("one", [np.nan])})
    group.to_netcdf(tmp_path / "out.nc", "a", group="p", encoding={"z": {"_FillValue": -999.0}})
    found = read_outputs(tmp_path, "out.nc", ["y", "p.z"])
    assert_array_equal([found["y"], found["p.z"]], [1.5, np.nan])


def test_a_time_series_is_not_taken_for_one_result(tmp_path):
    (tmp_path / "out.csv").write_text("t,y\n0,1\n1,2\n")
    with pytest.raises(InputError, match="2 rows"):
        read_outputs(tmp_path, "out.csv", ["y"])


@pytest.mark.skipif(not shutil.which("mpiexec"), reason="needs MPI")
def test_ranks_are_started_together(build, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(f"OMPI_{name}", "1")
    script = 'echo "{\\"y\\": ${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}}" > $$; mv $$ out.json'
    assert launcher(2, "pmi2") == ["mpiexec", "-n", "2"]
    assert run(build(script, ranks=2), 1)["y"] == 2


def test_the_shipped_example_tends_to_the_longest_duration_of_its_model():
    study = cardiuq.load_study(Path(__file__).parents[2] / "config/studies/external.yaml")
    runs = study.simulate({"tau_open": [60, 60], "tau_close": [100, 120]})
    # After a long rest h = 1, so APD = tau_close ln(1 / h_min), to within exp(-800 / 60).
    np.testing.assert_allclose(runs["apd_1000"], np.array([100, 120]) * np.log(5), rtol=1e-5)
