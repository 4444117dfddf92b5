import json
from calendar import month_abbr

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from invmeas import read
from invmeas.data import prepare
from invmeas.errors import InputError

TIMES = 0.25 * np.arange(40)
VALUES = np.round(20 * np.random.default_rng(0).normal(size=(40, 2)), 2)
FRAME = pd.DataFrame({"time": TIMES, "u": VALUES[:, 0], "v": VALUES[:, 1]})
SIGNAL = VALUES[:, 0]
DAYS = pd.date_range("2021-01-01", periods=40)


@pytest.fixture
def write(tmp_path):
    def write(*parts, name="run.csv"):
        """A file of these lines; a part may be one line or several."""
        lines = [line for part in parts for line in ([part] if isinstance(part, str) else part)]
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / name

    return write


def rows(template, *columns):
    return [template.format(*cells) for cells in zip(*columns, strict=True)]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    title=st.sampled_from([[], ['A 5" probe'], ["# bench 3", "# gain: 10", ""], ["Rate{}400"]]),
    header=st.sampled_from([["time", "u", "v"], ["TIME", "U", "V"], ["t (s)", "u (V)", "v (V)"]]),
    units=st.booleans(),
    padding=st.sampled_from(["", "  "]),
    trailing=st.booleans(),
    gap=st.sampled_from(["NA", "nan", "-999", "#N/A", "--"]),
    footer=st.sampled_from([[], ["", ""], ["End of data"]]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_respelling_gives_the_same_samples(
    tmp_path_factory, marks, title, header, units, padding, trailing, gap, footer, ending, encoding
):
    separator, decimal = marks
    body = [[str(number).replace(".", decimal) for number in row] for row in FRAME.to_numpy()]
    body[7][2] = gap
    table = [header] + [["s", "V", "V"]] * units + body
    lines = [separator.join(padding + cell for cell in row) + separator * trailing for row in table]
    lines.insert(20, "")
    path = tmp_path_factory.getbasetemp() / "respelled.txt"
    text = ending.join([line.format(separator) for line in title] + lines + footer)
    path.write_bytes(text.encode(encoding))

    expected = VALUES.copy()
    expected[7, 1] = np.nan
    for recording in (read(path), read(path, ["u", "v"])):
        assert_allclose(recording.samples, expected)
        assert_allclose(recording.times, TIMES)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path: np.save(path, FRAME.to_numpy())),
        ("a.npy", lambda path: np.save(path, FRAME.to_numpy().T.astype(">f8"))),
        ("a.npy", lambda path: np.save(path, FRAME.to_records(index=False))),
        ("a.npz", lambda path: np.savez(path, t=TIMES, x=VALUES, gains=[1, 2])),
        ("a.npz", lambda path: np.savez(path, x=VALUES, dt=0.25)),
        ("a.mat", lambda path: savemat(path, {"run": {"x": VALUES.T, "Fs": 4}})),
        ("a.json", lambda path: path.write_text(json.dumps(FRAME.to_dict("list")))),
        ("a.json", lambda path: FRAME.to_json(path)),
        ("a.json", lambda path: FRAME.to_json(path, orient="records")),
        ("a.json", lambda path: FRAME.to_json(path, orient="split")),
        ("a.json", lambda path: FRAME.set_index("time").to_json(path, orient="split")),
        ("a.json", lambda path: FRAME.set_index("time").to_json(path, orient="index")),
        ("a.parquet", lambda path: FRAME.set_index("time").to_parquet(path)),
        ("a.xlsx", lambda path: FRAME.to_excel(path, startrow=2, startcol=1)),
        ("a.xlsx", lambda path: FRAME.assign(remark="warm; dry").to_excel(path)),
        ("a.csv", lambda path: FRAME.to_csv(path)),
        ("a.csv", lambda path: np.savetxt(path, FRAME.T, delimiter=",")),
        ("a.csv", lambda path: pd.DataFrame(FRAME.to_numpy()).to_csv(path)),
        ("a.dat", lambda path: np.savetxt(path, FRAME, header="time u v")),
        ("a.dat", lambda path: np.savetxt(path, FRAME)),
    ],
)
def test_every_format_gives_the_same_samples(tmp_path, name, save):
    save(tmp_path / name)
    recording = read(tmp_path / name)
    assert_allclose(recording.samples, VALUES)
    assert_allclose(recording.times, TIMES)


@pytest.mark.parametrize("header", [[], ["Discharge current"]])
@pytest.mark.parametrize("decimal", ".,")
def test_one_column_needs_no_options(write, header, decimal):
    recording = read(write(header, [f"{x:.2f}".replace(".", decimal) for x in SIGNAL]))
    assert_allclose(recording.samples[:, 0], SIGNAL)
    assert recording.times is None
    assert recording.columns == tuple(header or ["x0"])


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        ("date", "%Y-%m-%d"),
        ("when", "%d.%m.%Y"),
        ("when", "%d/%m/%Y"),
        ("when", "%m/%d/%y"),
        ("when", "%d-%b-%Y"),
        ("when", "%B %d, %Y"),
        ("when", "%Y-%m-%dT01:00:00+01:00"),
        ("when", "%Y-%m-%d 02:00:00 GMT+2"),
        ("MESS_DATUM", "%Y%m%d"),
        ("Year;month;day", "%Y;%m;%d"),
        ("day;month;year", "%d;%b;%Y"),
        ("year;doy", "%Y;%j"),
    ],
)
def test_dates_in_usual_spellings(write, header, spelling):
    recording = read(write(f"{header};level", rows("{};{}", DAYS.strftime(spelling), SIGNAL)))
    assert_array_equal(recording.times, DAYS.to_numpy())
    assert recording.columns == ("level",)


def test_a_spreadsheets_month_and_year_are_not_a_month_and_day(write):
    months = pd.date_range("1999-01-01", periods=40, freq="MS")
    path = write("month,level", rows("{:%b-%y},{}", months, SIGNAL))
    assert_array_equal(read(path).times, months.to_numpy())


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        ("date,time", "%Y-%m-%d,%H:%M"),
        ("date,hour", "%Y-%m-%d,%H%M"),
        ("date,hour,minute", "%Y-%m-%d,%H,%M"),
        ("yr,mo,dy,hr,mn", "%Y,%m,%d,%H,%M"),
    ],
)
def test_the_time_of_day_may_have_its_own_columns(write, header, spelling):
    stamps = pd.date_range("2021-01-01", periods=40, freq="50min")
    path = write(f"{header},level", rows("{},{}", stamps.strftime(spelling), SIGNAL))
    assert_array_equal(read(path).times, stamps.to_numpy())
    assert_array_equal(read(path, time=header.split(",")).times, stamps.to_numpy())


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_a_time_of_day_counts_on_past_midnight(write, order):
    stamps = pd.date_range("2021-01-01 23:59:50", periods=40, freq="s").strftime("%H:%M:%S")
    data = prepare(read(write(rows("{},{}", stamps, SIGNAL)[::order])), dimension=1)
    assert_allclose(np.diff(data.times), 1)
    assert_array_equal(data.series[0].values[:, 0], SIGNAL)


@pytest.mark.parametrize("spelling", ["00:{:05.2f}", "0:00:{:05.2f}", "0 days 00:00:{:09.6f}"])
def test_durations_in_usual_spellings(write, spelling):
    path = write("clock,level", rows(spelling + ",{}", TIMES, SIGNAL))
    assert_allclose(read(path).times / np.timedelta64(1, "s"), TIMES)


def test_an_index_of_whole_times_is_kept(tmp_path):
    FRAME[["u"]].set_axis(pd.RangeIndex(0, 200, 5, name="time")).to_parquet(tmp_path / "a.parquet")
    assert_array_equal(read(tmp_path / "a.parquet").times, np.arange(0, 200, 5))


def test_a_signal_named_like_a_time_can_be_claimed(write):
    recording = read(write("t,p", rows("{},{}", *VALUES.T)), time=[])
    assert_array_equal(recording.samples, VALUES)
    assert recording.times is None


def test_an_oscilloscope_header_gives_the_time_step(write):
    path = write(
        "X,CH1,Start,Increment,", "Sequence,Volt,-1e-3,2e-6,", rows("{},{},", range(40), SIGNAL)
    )
    recording = read(path)
    assert recording.columns == ("CH1",)
    assert_allclose(np.diff(recording.times), 2e-6)


def test_an_index_and_a_count_are_not_one_decimal_number(write):
    counts = np.round(500 + SIGNAL).astype(int)
    assert_array_equal(read(write(rows("{},{}", range(40), counts))).samples[:, 0], counts)


def test_an_index_is_no_state_and_does_not_put_draws_in_order(write):
    path = write("n,u,v", rows("{},{},{}", range(40), *VALUES.T))
    assert (read(path).columns, read(path).times) == (("u", "v"), None)
    assert_array_equal(read(path, time="n").times, np.arange(40))


@pytest.mark.parametrize(("name", "time"), [("Age (ka BP)", None), ("depth", "-depth")])
def test_ages_run_against_time(write, name, time):
    path = write(f"{name},level", rows("{},{}", TIMES, SIGNAL))
    recording = read(path, time=time)
    assert_array_equal(recording.samples[:, 0], SIGNAL[::-1])
    assert_array_equal(recording.times, -TIMES[::-1])


def test_a_fill_value_counts_only_apart_from_the_data(write):
    counts = np.r_[-999, np.round(40 * SIGNAL[1:])].astype(int)
    assert_array_equal(read(write(map(str, counts))).samples[:, 0], counts)
    assert np.isnan(read(write(map(str, counts)), missing=-999).samples[0, 0])


@pytest.mark.parametrize(("level", "is_gap"), [(0, True), (-93, False)])
def test_a_short_fill_value_needs_a_wide_margin(write, level, is_gap):
    path = write("-99", map(str, level + SIGNAL / 10))
    assert np.isnan(read(path).samples[0, 0]) == is_gap


def test_rows_are_chosen_by_a_truth_value(write):
    path = write("t,u,valid", rows("{},{},{}", TIMES, SIGNAL, SIGNAL > 0))
    assert_array_equal(read(path, where={"valid": True}).samples[:, 0], SIGNAL[SIGNAL > 0])


def test_the_notes_give_the_columns_and_the_rows_dropped(write):
    path = write("time,u,site", rows("{},{},A", TIMES, SIGNAL), ",5,A", "11,NA,A")
    notes = " ".join(read(path).notes)
    assert "Read u against time: 41 rows, 1 with missing values, 1 dropped" in notes
    assert "Left out site" in notes


def test_stations_are_pooled_only_when_asked(write):
    lines = [
        rows(f"{station},{{:%F}},{{}}", DAYS, x) for station, x in zip("AB", VALUES.T, strict=True)
    ]
    path = write("STATION,DATE,level", *lines)
    with pytest.raises(InputError, match=r"2 sources.*where=.*group=STATION"):
        read(path)
    assert_array_equal(np.hstack(read(path, group="station").samples), VALUES)
    assert_array_equal(read(path, where={"station": "B"}).samples, VALUES[:, 1:])


def test_files_runs_and_stacked_arrays_are_records(write, tmp_path):
    for run, signal in enumerate(VALUES.T):
        write("t,u", rows("{},{}", TIMES, signal), name=f"part{run}.csv")
    long = write("t,trial,u", rows("{},{},{}", TIMES.repeat(2), [1, 2] * 40, VALUES.ravel()))
    for recording in (read(tmp_path / "part*.csv"), read(long)):
        assert_array_equal(np.hstack(recording.samples), VALUES)
        assert_array_equal(recording.times, [TIMES, TIMES])
    np.savez(tmp_path / "stack.npz", t=TIMES, x=[VALUES, -VALUES])
    assert_array_equal(read(tmp_path / "stack.npz").samples, [VALUES, -VALUES])


def test_resampling_averages_and_keeps_gaps(write):
    kept = np.r_[:10, 15:40]
    expected = np.where(np.arange(8) == 2, np.nan, SIGNAL.reshape(8, 5).mean(axis=1))
    for stamps, width in [(DAYS.strftime("%F"), "5D"), (0.4 * TIMES, 0.5)]:
        path = write("time,u", rows("{},{}", stamps[kept], SIGNAL[kept]))
        assert_allclose(read(path, resample=width).samples[:, 0], expected)


def test_skip_leaves_out_the_start(write):
    assert_array_equal(read(write(map(str, SIGNAL)), skip=9).samples[:, 0], SIGNAL[9:])


@pytest.mark.parametrize(
    ("lines", "message", "option", "first"),
    [
        (["1,5", "7,25", "3,5"], "one number or two", {"decimal": ","}, 1.5),
        (["t\tu", "0\t1,250", "1\t2,500"], "decimals or thousands", {"decimal": "."}, 1250),
        (["t;u", "0;1.250", "1;850"], "decimals or thousands", {"decimal": ","}, 1250),
        (["t;u", "0;1,250", "1;850"], "decimals or thousands", {"decimal": "."}, 1250),
        (["time,u", "0 s,4", "1 s,3"], "'0 s' is neither", {"time": [], "columns": "u"}, 4),
        (["date,u", "01/02/2024,4", "02/02/2024,3"], "dayfirst=", {"dayfirst": True}, 4),
        (["t,u", "0,4", "1,ERR", "2,3", "3,5"], "'ERR' in data row 2", {"missing": "ERR"}, 4),
        (["t u u", "0 4 2", "1 3 5", "2 5 1"], "columns=", {"columns": "u@2"}, 2),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(write, lines, message, option, first):
    with pytest.raises(InputError, match=f"run.csv: .*{message}"):
        read(write(lines))
    assert read(write(lines), **option).samples[0, 0] == first


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["time,u"], {}, "no table of numbers"),
        (["t u v", "0 1 5", "1   4", "2 3 6", "3 2 7"], {}, "data row 2 has too few cells"),
        (["t,u", "0,1,5", "1,2,5"], {}, "does not match the 3 cells"),
        (["t,u", "0,1", "1,2"], {"columns": "w"}, r"no single column 'w'.*\['t', 'u'\]"),
        (["t,u", "0,1", "1,2"], {"time": False}, "no single column False"),
        (["t,u", "0,1", "1,2"], {"where": {"u": 7}}, "no row has u"),
        (["t,u", "0,1", "1,2"], {"resample": "7D"}, "resample='7D'"),
        (["t,u", "0,1", "1,2"], {"resample": 1e-12}, "above the time step"),
        (["t,u", "0,1", "t,u", "1,2", "2,3"], {}, "'t' in data row 2"),
        (["t,u,w", *rows("{},{},{} V", TIMES, *VALUES.T)], {}, "'w' holds '.* V' in data row 1"),
        (["t,u,note", '0,1,"a', "1,2,b", '2,3,"c', "3,1,d"], {}, "quote that opens in data row 1"),
        (["when,u", "1990Q1,4", "1990Q2,3"], {}, "'1990Q1' is neither a number nor a date"),
        (["when,u", *rows("{:%y-%m-%d},{}", DAYS, SIGNAL)], {}, "start with the year"),
        (["when,u", "12/01/2024,4", "13/01/2024,3"], {"dayfirst": False}, "month beyond 12"),
        ([" ".join(month_abbr), "1 " * 12, "2 " * 12, "0 " * 12], {}, "a column for each month"),
        (["t,u,w", "0,1,", "1,2,"], {"columns": "w"}, "'w' has no values"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(write, lines, options, message):
    with pytest.raises(InputError, match=message):
        read(write(lines), **options)


def test_only_sound_local_files_are_read(tmp_path, write):
    with pytest.raises(InputError, match="only local files"):
        read(write("1", "2").as_uri())
    with pytest.raises(InputError, match=r"cut\.xlsx: cannot be read"):
        read(write("1", "2", name="cut.xlsx"))
    with pytest.raises(InputError, match="zero bytes"):
        read(write("1.5", "2.\0\0\0", "3.5"))
    np.save(tmp_path / "objects.npy", np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "objects.npy")
