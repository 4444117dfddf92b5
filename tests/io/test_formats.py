"""Synthetic files in the layouts that instruments and simulators write."""

import datetime
import gzip
import json
import sys

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from nptdms import ChannelObject, TdmsWriter
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat, wavfile

from invmeas import InputError, read
from invmeas.data import as_records

TIMES = 0.25 * np.arange(40)
VALUES = np.round(np.random.default_rng(0).normal(size=(40, 2)), 3)
U, V = VALUES.T
FRAME = pd.DataFrame({"time": TIMES, "u": U, "v": V})
DATASET = FRAME.set_index("time").to_xarray()
DAYS = pd.date_range("1969-01-01", periods=40, freq="MS")
TRIALS = [slice(0, 25), slice(25, 40)]


def rows(template, *columns):
    return "".join(template.format(*cells) + "\n" for cells in zip(*columns, strict=True))


def saved(folder, name, content):
    path = folder / name
    path.write_text(content, encoding="utf-8") if isinstance(content, str) else content(path)
    return path


BLANKS = rows("  {} {} {}", TIMES, U, V)
XVG = '# gmx\n@    xaxis  label "Time (ps)"\n@TYPE xy\n@ s0 legend "u"\n@ s1 legend "v"\n'
PLUMED = "#! FIELDS time u v\n#! SET min_u -pi\n#! SET max_u pi\n"


def lammps(*runs):
    table = "Per MPI rank memory allocation (min/avg/max) = 3 | 3 | 3 Mbytes\n   Step  u  v  CPU\n"
    blocks = (
        table
        + rows("{:8} {} {} {}", range(0, 2000, 50), *values.T, np.sqrt(TIMES)).replace(
            "\n", "\nWARNING: Bond atoms missing\n", 1
        )
        + "Loop time of 1.5 on 1 procs for 1950 steps\n\nPair    | 0.1 | 0.1 | 70\n"
        for values in runs
    )
    return "LAMMPS (2 Aug 2023)\nunits lj\ntimestep 0.005\n" + "".join(blocks)


def labview(x_columns="No", segments=(slice(0, 40),), separator="\t", decimal="."):
    name = {"\t": "Tab", ",": "Comma"}[separator]
    text = f"LabVIEW Measurement|\nSeparator|{name}\nDecimal_Separator|.\n***End_of_Header***|\n"
    names, row = {
        "No": ("X_Value|u|v", "|{1}|{2}"),
        "One": ("X_Value|u|v", "{0}|{1}|{2}"),
        "Multi": ("X_Value|u|X_Value|v", "{0}|{1}|{0}|{2}"),
    }[x_columns]
    for part in segments:
        start = TIMES[part][0]
        text += f"|\nChannels|2||\nSamples|40|40|\nX0|{start}|{start}|\nDelta_X|0.25|0.25|\n"
        text += f"***End_of_Header***|||\n{names}|Comment\n"
        text += rows(row, TIMES[part], U[part], V[part])
    return text.replace("|", separator).replace(".", decimal)


def tdms(path, rates=(4, 4)):
    with TdmsWriter(path) as file:
        channels = zip("uv", VALUES.T, rates, strict=True)
        file.write_segment(
            [ChannelObject("rig", n, x.copy(), {"wf_increment": 1 / r}) for n, x, r in channels]
        )


def hdf5(path, arrays, attributes=()):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        for name, key, value in attributes:
            file[name].attrs[key] = value


def matlab_73(path, arrays):
    """As MATLAB writes it: after a block of text, with axes reversed and cells as references."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def add(name, value):
            if isinstance(value, list):
                cells = [add(f"#refs#/{name}{k}", cell).ref for k, cell in enumerate(value)]
                return file.create_dataset(name, data=[cells], dtype=h5py.ref_dtype)
            file[name] = np.atleast_2d(np.transpose(value))
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
            return file[name]

        for name, value in arrays.items():
            add(name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def cells(*arrays):
    return np.fromiter(arrays, object)


def parquet(path):
    frame = FRAME[["u", "v"]]
    frame.attrs = {"units": "V", "gains": [1, 2], "dt": 0.25}
    frame.to_parquet(path)


FILES = {
    "legends.xvg": XVG + BLANKS,
    "sets.xvg": XVG + rows("{} {}", TIMES, U) + "&\n" + rows("{} {}", TIMES, V) + "&\n",
    "bare.xvg": BLANKS,
    "gromacs.dat": XVG + BLANKS,
    "COLVAR": PLUMED + BLANKS,
    "COLVAR.continued": PLUMED + BLANKS.replace("  5.0", PLUMED + "  5.0"),
    "log.lammps": lammps(VALUES),
    "plain.lvm": labview(),
    "one.lvm": labview("One", decimal=","),
    "multi.lvm": labview("Multi", separator=","),
    "segments.lvm": labview(segments=TRIALS),
    "padded.csv": FRAME.to_csv() + "\0" * 99,
    "wide.csv": lambda path: FRAME.to_csv(path, encoding="utf-16", lineterminator="\r\n"),
    "packed.csv.gz": FRAME.to_csv,
    "packed.csv.xz": FRAME.to_csv,
    "packed.xvg.gz": lambda path: path.write_bytes(gzip.compress((XVG + BLANKS).encode())),
    "rows.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "rows.json": json.dumps(FRAME.to_numpy().tolist()),
    "columns.json": json.dumps(FRAME.to_numpy().T.tolist()),
    "vectors.json": json.dumps([{"t": t, "x": x} for t, *x in FRAME.to_numpy().tolist()]),
    "schema.json": lambda path: FRAME.to_json(path, orient="table"),
    "sound.wav": lambda path: wavfile.write(path, 4, VALUES),
    "attributes.parquet": parquet,
    "rig.tdms": tdms,
    "classic.nc": lambda path: DATASET.to_netcdf(path, engine="scipy"),
    "modern.nc": lambda path: DATASET.to_netcdf(path, engine="h5netcdf"),
    "nested.h5": lambda path: hdf5(path, {"a/t": TIMES, "a/x": VALUES, "who": "me"}),
    "rate.h5": lambda path: hdf5(path, {"x": VALUES}, [("x", "sample_rate", 4), ("/", "a", "b")]),
    "large.mat": lambda path: matlab_73(path, {"x": VALUES, "Fs": 4}),
    "textscan.mat": lambda path: savemat(path, {"c": cells(TIMES, U, V)}),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_samples_and_times(tmp_path, name):
    recording = read(saved(tmp_path, name, FILES[name]))
    assert_allclose(recording.samples, VALUES)
    assert_allclose(recording.times, TIMES)
    assert recording.columns == ("u", "v") or recording.columns[0][-1] in "01"


RECORDS = {
    "structs.mat": lambda path: savemat(
        path, {"s": np.array([(VALUES[k], TIMES[k]) for k in TRIALS], [("x", "O"), ("t", "O")])}
    ),
    "cells.mat": lambda path: savemat(path, {"x": cells(*(VALUES[k] for k in TRIALS)), "fs": 4}),
    "large.mat": lambda path: matlab_73(
        path, {"s/x": [VALUES[k] for k in TRIALS], "s/dt": [0.25, 0.25]}
    ),
    "groups.h5": lambda path: hdf5(
        path, {f"run_{n}/x": VALUES[k] for n, k in zip((9, 10), TRIALS, strict=True)} | {"fs": 4}
    ),
    "trials.json": json.dumps([FRAME[k].to_dict("list") for k in TRIALS]),
    "COLVAR": "".join(PLUMED + rows("{} {} {}", TIMES[k] % 6.25, U[k], V[k]) for k in TRIALS),
}


@pytest.mark.parametrize("name", RECORDS)
def test_trials_of_different_lengths_are_records(tmp_path, name):
    recording = read(saved(tmp_path, name, RECORDS[name]))
    for samples, times, trial in zip(recording.samples, recording.times, TRIALS, strict=True):
        assert_allclose(samples, VALUES[trial])
        assert_allclose(np.diff(times), 0.25)


def test_cells_of_equal_length_are_records_too(tmp_path):
    savemat(tmp_path / "a.mat", {"x": cells(U, V), "t": TIMES})
    assert_array_equal(read(tmp_path / "a.mat").samples, [U[:, None], V[:, None]])


def test_plumed_declares_its_angles(tmp_path):
    path = saved(tmp_path, "COLVAR", FILES["COLVAR"])
    assert read(path).angles == as_records(read(path)).angles == {"u": 2 * np.pi}
    assert read(path, "v").angles == {}


@pytest.mark.parametrize("orient", ["columns", "records", "split", "index", "table"])
@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.filterwarnings("ignore:.*epoch")
def test_dates_that_pandas_wrote_to_json_are_dates(tmp_path, orient, indexed):
    frame = pd.DataFrame({"when": DAYS, "u": U})
    frame = frame.set_index("when") if indexed and orient != "records" else frame
    frame.to_json(tmp_path / "a.json", orient=orient)
    assert_array_equal(read(tmp_path / "a.json").times, DAYS.to_numpy())


@pytest.mark.parametrize("style", ["[h]:mm:ss", "h:mm:ss"])
def test_a_workbooks_durations_pass_24_hours(tmp_path, style):
    book = openpyxl.Workbook()
    book.active.append(["elapsed", "u"])
    for row, value in enumerate(U):
        book.active.append([datetime.timedelta(hours=2 * row), value])
        book.active.cell(row + 2, 1).number_format = style
    book.save(tmp_path / "a.xlsx")
    assert_array_equal(read(tmp_path / "a.xlsx").times / np.timedelta64(2, "h"), range(40))


TRACKER = (
    "LABEL,ID,TRACK_ID,QUALITY,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME\n"
    "Label,Spot ID,Track ID,Quality,X,Y,Z,T,Frame\n"
    ",,,(quality),(micron),(micron),(micron),(sec),\n"
)
NAMED = {"columns": ["POSITION_X", "POSITION_Y"], "group": "TRACK_ID"}


@pytest.mark.parametrize("options", [{}, NAMED, {"columns": ["X", "Y"], "time": "T"}])
def test_a_trackers_spots_are_sorted_into_tracks(tmp_path, options):
    spots = np.random.default_rng(0).permutation(40)
    columns = [900 + np.arange(40), spots // 20, U[::-1] ** 2, U[spots], V[spots]]
    body = rows("ID{0},{0},{1},{2},{3},{4},0,{5},{6}", *columns, TIMES[spots % 20], spots % 20)
    recording = read(saved(tmp_path, "a.csv", TRACKER + body + "ID1,1,,1,5,5,0,0,0\n"), **options)
    tracks = sorted(recording.samples, key=lambda track: track[0, 0] != U[0])
    assert_array_equal(np.vstack(tracks), VALUES)
    assert_array_equal(recording.times, [TIMES[:20]] * 2)


def test_dt_times_rows_frames_and_named_counts(tmp_path):
    frames = np.delete(np.arange(41), 7)
    for header, options in [("frame", {}), ("sample", {}), ("tick", {"time": "tick"})]:
        path = saved(tmp_path, "a.csv", f"{header},u,v\n" + rows("{},{},{}", frames, U, V))
        assert_allclose(read(path, dt=0.5, **options).times, frames / 2)
    assert_allclose(read(saved(tmp_path, "a.csv", rows("{},{}", U, V)), dt=0.25).times, TIMES)


def test_records_are_told_apart_by_several_columns(tmp_path):
    body = rows("{},{},{}", np.repeat(["a", "b"], 20), np.repeat([1, 2, 1, 2], 10), U)
    recording = read(saved(tmp_path, "a.csv", "mouse,cell,u\n" + body), group=["mouse", "cell"])
    assert_array_equal(recording.samples, U.reshape(4, 10, 1))


METER = np.cumsum(5 + V).round(3)
GRID = xr.DataArray(
    np.multiply.outer(U, [[0, 1], [2, 3]]),
    {"time": TIMES, "lat": [10, 20], "lon": [5.5, 6.5]},
    name="u",
)


@pytest.mark.parametrize(
    ("name", "content", "advice", "options", "times"),
    [
        ("a.csv", "kWh,u\n" + rows("{},{}", METER, U), "time=kWh", {"time": "kWh"}, METER),
        ("a.csv", "kWh,u\n" + rows("{},{}", METER, U), "dt=", {"dt": 0.25}, TIMES),
        ("a.csv", "kWh,u\n" + rows("{},{}", METER, U), r"time=\[\]", {"time": []}, None),
        ("a.csv", "t,u\nx,9\n" + rows("{},{}", TIMES, U), "missing=", {"missing": "x"}, TIMES),
        ("a.csv", "x,9.5\n" + rows("{},{}", TIMES, U), "missing=", {"missing": "x"}, TIMES),
        ("a.csv", "t,u\nx,9\n" + rows("{:%F},{}", DAYS, U), "missing=", {"missing": "x"}, DAYS),
        ("a.log", lammps(-VALUES, VALUES), "where={run: 2}", {"where": {"run": 2}}, TIMES),
        ("a.tdms", lambda path: tdms(path, (4, 8)), "columns=", {"columns": "u"}, TIMES),
        ("a.nc", GRID.to_netcdf, "where=", {"where": {"lat": 10, "lon": 6.5}}, TIMES),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 16 else "",
)
def test_following_the_advice_leads_to_the_data(tmp_path, name, content, advice, options, times):
    path = saved(tmp_path, name, content)
    with pytest.raises(InputError, match=advice):
        read(path)
    recording = read(path, **options)
    assert_allclose(recording.samples[:, 0], U)
    assert recording.times is None if times is None else (recording.times == times).all()


def test_an_identifier_is_no_clock(tmp_path):
    path = saved(tmp_path, "a.csv", "Spot ID,u\n" + rows("{},{}", METER.astype(int), U))
    assert (read(path).columns, read(path).times) == (("u",), None)


def test_dt_does_not_silently_replace_times(tmp_path):
    with pytest.raises(InputError, match="'time' holds them"):
        read(saved(tmp_path, "a.csv", FRAME.to_csv), dt=2)


def test_automatic_choices_are_noted(tmp_path):
    path = saved(tmp_path, "a.csv", "t,u\n" + rows("{},{}", TIMES[::-1], [-999, *U[1:]]))
    notes = " ".join(read(path).notes)
    assert "Reversed the rows" in notes
    assert "Took -999 in u for a gap, in 1 row. To prevent this, set missing=[]" in notes
    assert read(path, missing=[]).samples[-1, 0] == -999
    assert "Reversed the rows" in as_records(U, DAYS[::-1]).notes[0]
    stack = np.stack([VALUES] * 3)
    np.save(tmp_path / "a.npy", stack)
    for notes in (read(tmp_path / "a.npy").notes, as_records(stack).notes):
        assert "(3, 40, 2) for 3 records of 40 rows" in notes[0]


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    path = saved(tmp_path, "a.tdms", tdms)
    monkeypatch.setitem(sys.modules, "nptdms", None)
    with pytest.raises(InputError, match=r"\.\[formats\]"):
        read(path)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_netcdf_gives_dates_unless_its_calendar_is_a_models_own(tmp_path, calendar):
    time = ("time", TIMES, {"units": "days since 1970-01-01", "calendar": calendar})
    DATASET.assign_coords(time=time).to_netcdf(tmp_path / "a.nc")
    records = as_records(read(tmp_path / "a.nc"))
    assert records.dated == (calendar == "standard")
    assert_allclose(records.series[0].times, TIMES)


@pytest.mark.parametrize(
    "labelled",
    [
        DATASET,
        DATASET.to_dataarray(),
        DATASET.to_dataarray().T,
        DATASET.assign(height=2.0).assign_coords(lat=48.1),
        DATASET.rename(time="step").drop_vars("step").assign_attrs(dt=0.25),
        DATASET.expand_dims(member=3),
        DATASET.expand_dims(lat=[48.1]),
        [DATASET, DATASET[["v", "u"]]],
    ],
)
def test_an_xarray_object_gives_its_names_and_times(labelled):
    records = as_records(labelled)
    assert records.channels == ("u", "v")
    for record in records.series:
        assert_array_equal(record.values, VALUES)
        assert_array_equal(record.times, TIMES)


def test_a_frame_with_a_meter_reading_is_not_timed_by_it():
    with pytest.raises(InputError, match="times="):
        as_records(pd.DataFrame({"kWh": METER, "u": U}))
    assert_array_equal(as_records(pd.Series(U, METER)).series[0].times, METER)


def test_the_rows_of_a_matrix_are_records_when_asked(tmp_path):
    np.savez(tmp_path / "a.npz", angle=VALUES.T, t=TIMES)
    assert "group=record" in read(tmp_path / "a.npz").notes[0]
    recording = read(tmp_path / "a.npz", group="record")
    assert_array_equal(np.hstack(recording.samples), VALUES)
    assert_array_equal(recording.times, [TIMES, TIMES])


def test_each_array_keeps_its_own_time_step(tmp_path):
    hdf5(tmp_path / "a.h5", {"u": U, "v": V}, [("u", "dt", 1), ("v", "dt", 0.25)])
    with pytest.raises(InputError, match="columns="):
        read(tmp_path / "a.h5")
    assert_allclose(read(tmp_path / "a.h5", "v").times, TIMES)


def test_matlab_keeps_its_trials_on_the_last_axis(tmp_path):
    savemat(tmp_path / "a.mat", {"x": np.stack([VALUES, -VALUES, 2 * VALUES], axis=2)})
    assert_array_equal(read(tmp_path / "a.mat").samples, [VALUES, -VALUES, 2 * VALUES])


@pytest.mark.parametrize("names", ["400,500", "400.5,500.5"])
def test_numbers_may_name_columns(tmp_path, names):
    recording = read(saved(tmp_path, "a.csv", f"time,{names}\n" + rows("{},{},{}", TIMES, U, V)))
    assert ",".join(recording.columns) == names


def test_a_wild_first_value_does_not_make_a_signal_a_counter(tmp_path):
    path = saved(tmp_path, "a.csv", "u,v\n" + rows("{},{}", [-999, *U[1:]], V))
    assert (read(path).columns, read(path).times) == (("u", "v"), None)


def test_netcdf_keeps_times_that_are_no_coordinate(tmp_path):
    xr.Dataset({"u": ("obs", U), "v": ("obs", V), "t": ("obs", TIMES)}).to_netcdf(tmp_path / "a.nc")
    assert_array_equal(read(tmp_path / "a.nc", "u").times, TIMES)
