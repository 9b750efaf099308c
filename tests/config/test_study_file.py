import re

import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from cardiuq.config.parameters import check_names
from cardiuq.config.schema import parse_settings, read_settings
from cardiuq.core.errors import InputError
from cardiuq.store.netcdf import read_dataset, write_dataset

STUDY = """\
seed: 1
simulator:
  kind: cell
  model: ohara2011
  protocols:
    500: {cycle_length: 500, stimulus: {amplitude: 40, duration: 1}}
parameters:
  gKr:
    scales: ikr.gKr
    prior: loguniform
    low: 1e-3
    high: 2
  Ko: {sets: extra.Ko, prior: normal, mean: 5.4, sd: 0.3}
outputs: [apd90, v_peak]
observations:
  apd90: {value: 283.6, sd: 7.6, discrepancy_sd: 5}
history_matching: {max_waves: 6}
"""
INLINE = "\n  apd90: {value: 283.6, sd: 7.6, discrepancy_sd: 5}"


def read(folder, text):
    (folder / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_settings(folder / "study.yaml")


def test_yaml_1_2_numbers_and_names(tmp_path):
    settings = read(tmp_path, STUDY.replace("Ko:", "no:").replace("seed: 1", "seed: 010"))
    assert settings.parameters["gKr"].low == 0.001
    assert (settings.seed, list(settings.parameters), list(settings.simulator.protocols)) == (
        10,
        ["gKr", "no"],
        ["500"],
    )


def test_a_byte_order_mark_crlf_and_merged_anchors_are_read(tmp_path):
    text = STUDY.replace("Ko: {", "Ko: &ko {").replace("outputs:", "  Nao: {<<: *ko, mean: 140}\noutputs:")
    settings = read(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (settings.parameters["Nao"].mean, settings.parameters["Nao"].sd) == (140, 0.3)


def test_frozen_settings_read_back_the_same(tmp_path):
    settings = read(tmp_path, STUDY)
    assert parse_settings(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("old", "new", "place", "message"),
    [
        ("low: 1e-3", "low: 3", "line 11, parameters.gKr.low", "must be below `high`"),
        ("sd: 0.3", "sd: 0", "line 13, parameters.Ko.sd", "above 0"),
        ("sd: 7.6", "sd: -1", "line 16, observations.apd90.sd", "above 0"),
        ("high: 2", "low: 2", "line 12", "'low' is repeated from line 11"),
        ("    high: 2\n", "", "line 8, parameters.gKr", "Add `high`"),
        ("high: 2", "sd: 2", "line 12, parameters.gKr.sd", "Remove `sd`"),
        ("high: 2", "high: 2,5", "line 12, parameters.gKr.high", "2,5 is no number here"),
        ("sd: 7.6", "sd: 7,6", "line 16", "7,6 is no number here"),
        ("high: 2", "high:\N{NO-BREAK SPACE}2", "line 12", "no-break space"),
        ("high: 2", "high: .inf", "line 12, parameters.gKr.high", "finite"),
        ("high: 2", "high: two", "line 12, parameters.gKr.high", "number.*'two'"),
        ("prior: log", "priro: log", "line 10, parameters.gKr.priro", "Did you mean 'prior'"),
        ("loguniform", "log_uniform", "line 10, parameters.gKr.prior", "'loguniform'"),
        ("    scales: ikr.gKr\n", "", "line 8, parameters.gKr", "one of `scales` and `sets`"),
        ("amplitude", "amplitud", "line 6, simulator.protocols.500.stimulus.amplitud", "mean 'amplitude'"),
        ("500,", "500, steady_state: {tolerence: 1},", "line 6, .*tolerence", "mean 'tolerance'"),
        ("max_waves", "maxwaves", "line 17, history_matching.maxwaves", "Did you mean 'max_waves'"),
        ("simulator:", "simulater:", "line 2, simulater", "Did you mean 'simulator'"),
        ("kind: cell", "kind: organ", "line 3, simulator.kind", "The kinds are cell, tissue"),
        ("seed: 1", "propagation: {inputs: regoin}", "line 1, propagation.inputs", "Did you mean 'region'"),
        ("seed: 1", "seed: -1", "line 1, seed", "greater than or equal to 0"),
        ("value: 283.6, ", "", "line 16, observations.apd90.value", "'value' is missing"),
        ("[apd90, v_peak]", "apd90", "line 14, outputs", "a list"),
        ("[apd90, v_peak]", "[apd50]", "line 16, observations.apd90", "not among `outputs`"),
        ("Ko:", "status:", "line 13, parameters.status", "use the name 'status'"),
        ("Ko:", "a/b:", "line 13, parameters.a/b", "cannot name a netCDF variable"),
        ("Ko:", "v_peak:", r"line 14, outputs\[1\]", "used twice"),
        (INLINE, " {}", "line 16, history_matching", "needs `observations`"),
        (INLINE, " absent.csv", "line 15, observations", "absent.csv"),
        ("    low", "\tlow", "line 11", "Not valid YAML"),
        ("seed: 1", "seed: !!python/object/apply:os.getpid []", "line 1", "Not valid YAML"),
    ],
)
def test_a_mistake_is_located_by_file_line_and_key(tmp_path, old, new, place, message):
    with pytest.raises(InputError, match=f"^{re.escape(str(tmp_path))}/study.yaml, {place}: .*{message}"):
        read(tmp_path, STUDY.replace(old, new))


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "aliases expand"),
        ("a: &a [*a]", "nests over"),
        ("a: " + "[" * 700 + "]" * 700, "nests over"),
        ("#" * 1_000_001, "1,000,000 bytes"),
        (b"seed: \xff\xfe", "UTF-8"),
        ("", "holds `key: value` lines"),
    ],
    ids=["aliases", "cycle", "depth", "size", "bytes", "empty"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_table_of_observations_equals_the_same_written_inline(tmp_path):
    (tmp_path / "seen.csv").write_text("discrepancy_sd,n,output,sd,value\n5,58,apd90,7.6,283.6\n")
    assert read(tmp_path, STUDY.replace(INLINE, " seen.csv")) == read(tmp_path, STUDY)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("output,value,sd\napd90,1,1\nv_peak,1,0\n", "seen.csv, line 3, column 'sd'"),
        ("output,value,sd\napd90,1,1\napd90,2,1\n", "seen.csv, line 3, .*observed twice"),
        ("output,value,sd,discrepancy\napd90,1,1,5\n", "no column 'discrepancy_sd'"),
    ],
)
def test_a_mistake_in_a_table_of_observations_is_located(tmp_path, table, message):
    (tmp_path / "seen.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        read(tmp_path, STUDY.replace(INLINE, " seen.csv"))


@given(st.text(max_size=4) | st.text("a1_.-/ \u0301é=<", max_size=4))
def test_every_accepted_name_survives_in_a_netcdf_file(tmp_path_factory, name):
    try:
        check_names([(name, ())])
    except InputError:
        return
    path = tmp_path_factory.mktemp("names") / "name.nc"
    write_dataset(path, xr.Dataset({name: ("run", [1.0])}))
    assert list(read_dataset(path)) == [name]
