"""Ratings in text, Parquet and Matrix Market, in one file or many."""

import datetime
import gzip
import logging
import os
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.io import delimited
from coresift.io import text as text_module

CLEAN = "user,item,rating\n1,10,4.5\n1,20,0\n2,10,3\n"
ROWS = [(1, 10, 4.5), (1, 20, 0), (2, 10, 3)]
BANNER = "%%MatrixMarket matrix coordinate"


def rows(ratings):
    return list(zip(*(column.tolist() for column in ratings.to_arrays() if column is not None), strict=True))


@pytest.fixture
def read(write):
    return lambda content, name="r.csv", **options: rows(cs.read_ratings(write(content, name), **options))


@pytest.fixture
def folder(tmp_path):
    def folder(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path

    return folder


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(text_module, "BLOCK_BYTES", 200)


SAME = {
    "clean": CLEAN,
    "no header": "1,10,4.5\n1,20,0\n2,10,3",
    "tabs": "userID\tartistID\tweight\n1\t10\t4.5\n1\t20\t0\n2\t10\t3\n",
    "colons": "1::10::4.5\n1::20::0\n2::10::3\n",
    "colons with header": "UserID::MovieID::Rating\n1::10::4.5\n1::20::0\n2::10::3\n",
    "aligned": "user  item  plays\n   1    10    4.5\n   1\t20  0 \n   2    10      3\n",
    "decimal commas": "Customer;Product;Stars\n1;10;4,5\n1;20;0\n2;10;3,0\n",
    "decimal commas alone": "1;10;4,5\n1;20;0,0\n2;10;3,0\n",
    "order and case": "RATING,MOVIEID,USER_ID\n4.5,10,1\n0,20,1\n3,10,2\n",
    "windows": "\ufeffsep=;\r\nuser;item;rating;\r\n1;10;4.5;\r\n;;;\r\n1;20;0;\r\n\r\n2;10;3;\r\n",
    "utf-16": CLEAN.encode("utf-16"),
    "title": "User ratings, by item\nExported 2024-01-31\n\n" + CLEAN,
    "title without header": "My ratings\n1,10,4.5\n1,20,0\n2,10,3\n",
    "quotes": '"user","item","rating"\n"1", "10","4.5"\n"1","20","0"\n"2","10","3"\n',
    "pandas": ",user,item,rating\n0,1,10,4.5\n1,1,20,0\n2,2,10,3\n",
    "pandas twice": "Unnamed: 0,a,b,c\n7,1,10,4.5\n3,1,20,0\n5,2,10,3\n",
    "pandas without names": ",0,1,2\n0,1,10,4.5\n1,1,20,0\n2,2,10,3\n",
    "R": '"user" "item" "rating"\n"1" 1 10 4.5\n"2" 1 20 0\n"3" 2 10 3\n',
    "savetxt": "# item user rating\n10 1 4.5\n20 1 0\n10 2 3\n",
    "foreign names": "Kunde;Artikel;Bewertung\n1;10;4.5\n1;20;0\n2;10;3\n",
    "more columns": 'user,title,movieId,food_rating,rating\n1,"A,\n#b",10,1,4.5\n1,B,20,1,0\n2,A,10,1,3\n',
    "float ids": "user,item,rating\n1.0,10.0,4.5\n1.0,20.0,0.0\n2.0,10.0,3.0\n",
    "float ids with commas": "user;item;rating\n1,0;10,0;4,5\n1,0;20,0;0,0\n2,0;10,0;3,0\n",
    "savetxt floats": "".join(" ".join(f"{cell:.18e}" for cell in row) + "\n" for row in ROWS),
    "totals": CLEAN + "Total,,7.5\n",
    "JSON Lines": "".join(
        f'{{"asin": {item}, "reviewerID": {user}, "overall": {value}}}\n' for user, item, value in ROWS
    ),
    "joined": "user,item,rating\n1,10,4.5\n# more\n\ufeffuser,item,rating\n1,20,0\n2,10,3\n",
}


@pytest.mark.parametrize("name", SAME)
def test_forms_of_the_same_ratings(read, name):
    assert read(SAME[name]) == ROWS


def test_a_packed_file(read):
    assert read(gzip.compress(CLEAN.encode()), "r.csv.gz") == ROWS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    assert rows(cs.read_ratings(pipe)) == ROWS


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1 10\n", {}, (1, 10, 1)),
        ("1,10,4,99\n", {}, (1, 10, 4, 99)),
        ("1,10,1260759144\n", {}, (1, 10, 1, 1260759144)),
        ("1,10,1260759144,4\n", {}, (1, 10, 4, 1260759144)),
        ("1,10,20240131\n", {}, (1, 10, 1, 20240131)),
        ("1,10,1260759144\n", {"value": 2}, (1, 10, np.float32(1260759144))),
        ("1,10,1260759144\n", {"time": False}, (1, 10, 1)),
        ("1,10,4\n", {"value": False}, (1, 10, 1)),
        ("1,10,4,99\n", {"value": False}, (1, 10, 1, 99)),
        ("1,10,4,99\n", {"time": False}, (1, 10, 4)),
        ("1,10,4,99\n", {"user": 1, "item": 0, "value": 3}, (10, 1, 99)),
        ("user,item,timestamp\n1,10,5\n", {}, (1, 10, 1, 5)),
        ("user,item,rating,date\n1,10,5,soon\n", {"value": False, "time": False}, (1, 10, 1)),
        ("user,item,event,order_id\n1,10,view,5\n", {}, (1, 10, 1)),
        ("user,friend\n1,10\n", {}, (1, 10, 1)),
        ("x,Who,what,how much\n0,1,10,4\n", {"user": "who", "item": "what", "value": "how_much"}, (1, 10, 4)),
        ("ana,tea,5\nbo,jam,3\n", {}, ("ana", "tea", 5)),
        ("ana;tea;4,5\nbo;jam;3,5\n", {}, ("ana", "tea", 4.5)),
        ("ana,tea\nbo,jam\n", {"header": False}, ("ana", "tea", 1)),
        ("user1,item1\nuser2,item2\n", {}, ("user1", "item1", 1)),
        ("1.0,10,5\n", {"text_ids": True}, ("1.0", "10", 5)),
        ("1.0,10,5\n1.5,10,5\n", {}, ("1.0", 10, 5)),
        ("item_id,rating,day\n10,4,2024-01-31\n", {"user": "day"}, ("2024-01-31", 10, 4)),
        ("1260759144,10,4\n", {}, (1260759144, 10, 4)),
        ("user,item,sex\n1,10,F\n2,10,F\n3,10,M\n", {}, (1, 10, 1)),
        ("1,007,5\n1,7,5\n", {}, (1, "007", 5)),
        ("1,NA,5\n2,7,5\n", {"text_ids": True}, ("1", "NA", 5)),
        ("user;item;plays\n1;10;1,234\n", {"decimal": "."}, (1, 10, 1234)),
        ("user,item\n#ana,tea\n", {"comments": False}, ("#ana", "tea", 1)),
    ],
)
def test_columns(read, text, options, expected):
    assert read(text, **options)[0] == expected


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-31T09:05:00",
        "2024-01-31 09:05",
        "2024-01-31T10:05:00+01:00",
        "2024-01-31 09:05:00.000000000 UTC",
        "2024/1/31 9:05",
    ],
)
@pytest.mark.parametrize("header", ["", "user,item,date\n"])
def test_dates(read, header, time):
    found = [row[3] for row in read(f"{header}1,10,{time}\n1,20,2024-02-01\n")]
    assert found == [datetime.datetime(2024, 1, 31, 9, 5), datetime.datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("text", "options", "problem"),
    [
        *((CLEAN + f"\n3,10,{bad}\n", {}, "r.csv, line 6: column 'rating'") for bad in ["NaN", "", "good", "1e31"]),
        (CLEAN + "3,10\n", {}, "line 5.*found an empty cell"),
        ("1,10,nan\n2,10,3\n", {}, "line 1: column 2"),
        (CLEAN + ",10,3\n", {}, "line 5: column 'user': expected an id.*skip_missing"),
        (CLEAN + "NULL,10,3\n", {}, "line 5.*text_ids"),
        (CLEAN + "3,10,4,5\n", {}, "line 5: expected 3 fields"),
        (CLEAN + '3,"10,4\n', {}, "line 5: a quote is never closed"),
        ("user,item\nana,tea\n#bo,jam\n", {}, "line 3.*pass comments=True"),
        (CLEAN, {"item": "film"}, r"'film'.*\['user', 'item', 'rating'\]"),
        (CLEAN, {"time": 3}, "time is 3, which names no columns"),
        (CLEAN, {"user": 0, "item": "user"}, "as different columns"),
        (CLEAN, {"encoding": "hex"}, "not known"),
        ("user,rating\n1,2\n", {}, r"no column for the item.*\['user', 'rating'\]"),
        (",item,rating\n0,1,2\n", {}, "no column for the user"),
        ("movieId,title,genres\n1,Up,Comedy\n", {}, "no column for the user"),
        ("user,artist_id,track_id\n1,2,3\n", {}, "item could be any of"),
        ("user,item,price\n1,2,3\n", {}, "'price' may or may not hold the value.*value=False"),
        ("user,item\n1.0,10\nNA,10\n", {}, "line 3.*text_ids"),
        ("user,item\n9007199254740993.0,10\n", {}, "line 2: a stray value"),
        *(
            (f"item_id,rating,{name}\n10,4,{cell}\n", {}, rf"no column for the user.*\['item_id', 'rating', '{name}'")
            for name, cell in [("day", "2024-01-31"), ("day", 3), ("seen", "1/31/2024"), ("seen", 1260759144)]
        ),
        ("1,2024-01-31,4\n", {}, "no column for the item.*dates"),
        ("session,item\n2024-01-31,4\n", {}, "no column for the user.*dates"),
        ("user,item,liked\n1,10,yes\n1,20,\n", {"value": "liked"}, "line 3.*yes or no"),
        ("1:\n30878\n2647871\n", {}, "line 2.*Netflix Prize"),
        ("1:\n30878,2005-12-19\n", {}, "line 2.*Netflix Prize"),
        ("7,3,2005-09-06\n2:\n8,3,2005-09-06\n", {}, "line 1.*Netflix Prize"),
        ("1:\n7,3,2005-09-06\n2:\n8,x,2005-09-06\n", {}, "line 4: column 'rating'"),
        ("1,2,3,4,5\n", {}, "pass user and item"),
        ("0,1,10,4\n1,1,20,3\n2,2,10,5\n", {}, "or number the rows"),
        ("ana,tea\nbo,jam\n", {}, "line 1.*pass header=True"),
        ("user;item;plays\n1;10;1,234\n", {}, "line 2.*pass decimal"),
        ("user;item;plays\n1;10;7\n1;20;1.200\n", {}, "line 3.*pass decimal"),
        ("1,10,01/02/2024\n", {}, "line 1.*time_format='%d/%m/%Y' or"),
        ("1,10,2024-01-31\n1,20,2024-02-31\n1,30,2024-03-31\n", {}, "line 2.*2024-02-31"),
        ("user,item\nzoë,1\n".encode("latin-1"), {}, "line 2: not utf-8"),
        ('[{"user": 1}]', {}, "JSON"),
        ("user,item\n", {}, "has no ratings"),
        ("", {}, "has no ratings"),
    ],
)
def test_bad_or_ambiguous_text_names_the_cause(read, text, options, problem):
    with pytest.raises(ValueError, match=problem):
        read(text, **options)


@given(st.lists(st.sampled_from([*'12,,;\t  \n\n\n"#-.', "::", "user", "item", "rating", "é", "2024-01-31", "NA"])))
def test_any_text_gives_ratings_or_an_error_that_names_the_file(read, words):
    try:
        outcome = len(read("".join(words))) > 0
    except ValueError as error:
        outcome = "r.csv" in str(error)
    assert outcome


@pytest.mark.parametrize("options", [{"user": False}, {"value": True}, {"header": 0}, {"path": 3}, {"path": [None]}])
def test_arguments_of_the_wrong_type(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        cs.read_ratings(**{"path": __file__} | options)


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "::"])
def test_long_files_read_alike_by_either_parser(read, monkeypatch, separator):
    expected = [(i // 3, f"é{i % 7}", i % 5, i) for i in range(300)]
    header = separator.join(["user", "item", "rating", "time", "note"])
    lines = [separator.join([*map(str, row), "x"]) for row in expected]
    lines[50] = lines[50][:-1] + '"a\r\nlong\r\n#note"'
    lines[80] = lines[80].replace("é3", '"é3"')
    lines[110] = lines[110].replace(separator, f"{separator} ")
    lines[140] = lines[140].replace(f"{separator}é0", f'{separator} "é0"')
    for place, extra in [(260, header), (230, "# note"), (200, ""), (170, separator.join(["---"] * 5))]:
        lines.insert(place, extra)
    plain, used = delimited.parse_regular, []
    monkeypatch.setattr(delimited, "parse_regular", lambda *a: used.append(plain(*a)) or used[-1])
    assert read("\r\n".join([header, *lines])) == expected
    assert 5 < sum(map(bool, used)) < len(used) - 2


@pytest.mark.usefixtures("short_blocks")
def test_a_row_is_whole_wherever_a_passage_ends(read):
    for padding in range(14):
        text = f"user,item,note\n1,1,{'x' * padding}\n" + '1,2,"a\nb\nc,d"\n' * 40
        assert read(text) == [(1, 1, 1)] + [(1, 2, 1)] * 40


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize("bad", [b"1,2,nan", b"1,2,", b"1,2,3,4", b"1,\xff,3", b"1,\0,3", b'1,"2,3', b",2,3"])
def test_an_error_far_down_names_its_line(read, bad):
    with pytest.raises(ValueError, match=r"line 203\b"):
        read(b"user,item,rating\n\n" + b"1,2,3\n" * 200 + bad + b"\n" + b"1,2,3\n" * 200)


def test_ids_are_decided_over_all_files_which_come_in_natural_order(folder):
    path = folder({"p10.csv": "1,7,3\n", "p2.csv": "1,7,2\n1,007,9\n", "p1.csv": "1,7,1\n"})
    expected = [(1, "7", 1), (1, "7", 2), (1, "007", 9), (1, "7", 3)]
    assert rows(cs.read_ratings(path)) == rows(cs.read_ratings(path / "p*.csv")) == expected
    assert rows(cs.read_ratings([path / "p10.csv", path / "p1.csv"])) == [(1, 7, 3), (1, 7, 1)]


@pytest.mark.parametrize(
    "files",
    [
        {"ratings.csv": CLEAN, "README.txt": "Hello, all", "LICENSE": "MIT", "movies.csv": "movieId,title\n1,Up\n"},
        {"user_artists.dat": CLEAN, "user_friends.dat": "userID\tfriendID\n1\t2\n"},
        {"feb.csv": "item,user,rating\n10,1,4.5\n20,1,0\n", "mar.csv": "user,item,rating\n2,10,3\n"},
        {"xaa": "item,user,rating\n10,1,4.5\n", "xab": "20,1,0\n10,2,3\n"},
        {"day=1/part-0.csv": "1,10,4.5\n1,20,0\n", "day=2/part-0.csv": "2,10,3\n"},
        {"part-0.csv": CLEAN, "part-1.csv": "", "part-2.csv": "user,item,rating\n", "_SUCCESS": "", ".a.crc": b"\0"},
    ],
)
def test_folders(folder, files):
    assert rows(cs.read_ratings(folder(files))) == ROWS


def test_what_a_folder_leaves_out_is_logged(folder, caplog):
    with caplog.at_level(logging.INFO, "coresift"):
        cs.read_ratings(folder({"ratings.csv": CLEAN, "users.csv": "user,age\n1,30\n"}))
    assert "read ratings.csv; left out users.csv" in caplog.text


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"ratings.txt": "1 10 4\n", "trust.txt": "1 2 1\n"}, "ratings.txt, trust.txt"),
        ({"ratings.csv": CLEAN, "tags.csv": "user,item,tag\n1,10,fun\n"}, "ratings.csv, tags.csv"),
        ({"jan.csv": CLEAN, "feb.csv": "user,itme,rating\n1,10,2\n"}, "feb.csv, jan.csv"),
        ({"train.csv": CLEAN, "test.csv": CLEAN}, "a split"),
        ({"r.csv": CLEAN, "r (1).csv": CLEAN}, "copies"),
        ({"r.csv": CLEAN, "r.csv.gz": gzip.compress(CLEAN.encode())}, "two forms"),
        ({"r.csv": CLEAN, "more.xlsx": b"PK\3\4\0"}, "more.xlsx, r.csv"),
        ({"r.csv": CLEAN, "older/r.csv": CLEAN}, "'older'"),
        ({"rating=5/part-0.csv": "1,10\n"}, "'rating' is in the name of its folder"),
        ({"part-0.csv": CLEAN, "part-1.csv": "user,age\n1,2\n3,x\n"}, "part-1.csv.*no values"),
        ({"part-0.csv": "1,2,3,4\n", "part-1.csv": "1,2,3,2024-01-31\n"}, "part-1.csv.*dates"),
        ({"part-0.csv": CLEAN, "part-1.csv": "user,item,rating\nNA,1,2\n"}, "part-1.csv, line 2.*'NA'.*text_ids"),
        ({"README": "Hello"}, "no data files"),
    ],
)
def test_a_folder_in_doubt_is_refused(folder, files, problem):
    with pytest.raises(ValueError, match=problem):
        cs.read_ratings(folder(files))


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_netflix_prize_files_apart_or_combined(read, folder, end):
    day = datetime.datetime(2005, 9, 6)
    expected = [(user, movie, 1 + user % 5, day) for user in range(30) for movie in (1, 2, 30) if user % movie == 0]
    files = {
        f"mv_{movie:07}.txt": f"{movie}:{end}"
        + "".join(f"{row[0]},{row[2]},2005-09-06{end}" for row in expected if row[1] == movie)
        for movie in (1, 2, 30)
    }
    assert rows(cs.read_ratings(folder(files))) == read("".join(files.values())) == expected


def test_ids_that_were_floats_agree_across_files(folder):
    path = folder({"part-1.csv": "user,item\n1,5\n2,5\n", "part-2.csv": "user,item\n1.0,6\n2.0,6\n"})
    assert cs.read_ratings(path).user_ids.tolist() == [1, 2]
    assert cs.read_ratings(path, text_ids=True).user_ids.tolist() == ["1", "1.0", "2", "2.0"]
    folder({"part-1.csv": "user,item\n1.5,5\n"})
    assert cs.read_ratings(path).user_ids.tolist() == ["1.0", "1.5", "2.0"]
    pd.DataFrame({"user": ["1.0"], "item": [5]}).to_parquet(path / "text.parquet")
    assert cs.read_ratings(path / "text.parquet").user_ids.tolist() == ["1.0"]
    assert cs.read_ratings([path / "part-2.csv", path / "text.parquet"]).user_ids.tolist() == ["1.0", "2.0"]


@pytest.mark.parametrize("liked", [[True, False], ["yes", "no"], ["Y", "N"], ["t", "f"]])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_truth_values_are_never_passed_over(tmp_path, liked, form):
    getattr(pd.DataFrame({"user": [1, 2], "item": [5, 5], "liked": liked}), f"to_{form}")(
        path := tmp_path / f"r.{form}"
    )
    with pytest.raises(ValueError, match="'liked' may or may not hold the value"):
        cs.read_ratings(path)
    assert rows(cs.read_ratings(path, value="liked")) == [(1, 5, 1), (2, 5, 0)]


@pytest.mark.parametrize(("key", "role"), [("date", "time"), ("dt", "time"), ("rating", "value")])
@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet"])
def test_a_column_in_the_folders_names_is_not_lost(tmp_path, key, role, pattern):
    cells = ["2024-01-31", "2024-02-01"] if role == "time" else [4, 5]
    pd.DataFrame({"user": [1, 2], "item": [5, 5], key: cells}).to_parquet(tmp_path, partition_cols=[key])
    for options in ({}, {role: key}):
        found = rows(cs.read_ratings(tmp_path / pattern, **options))
        assert [str(row[-1])[:10].removesuffix(".0") for row in found] == list(map(str, cells))
    assert rows(cs.read_ratings(tmp_path / pattern, **{role: False})) == [(1, 5, 1), (2, 5, 1)]


def test_parts_cut_by_date_may_hold_their_own_times(tmp_path):
    frame = pd.DataFrame({"user": [1, 2], "item": [5, 5], "ts": [7, 8], "date": ["2024-01-31", "2024-02-01"]})
    frame.to_parquet(tmp_path, partition_cols=["date"])
    assert rows(cs.read_ratings(tmp_path)) == [(1, 5, 1, 7), (2, 5, 1, 8)]


def test_paths_that_name_nothing_or_one_file_twice(write, tmp_path):
    for name in ("absent.csv", "*.csv"):
        with pytest.raises(FileNotFoundError):
            cs.read_ratings(tmp_path / name)
    path = write(CLEAN, "r[1].csv")
    assert rows(cs.read_ratings(path)) == ROWS
    with pytest.raises(ValueError, match="twice"):
        cs.read_ratings([path, tmp_path])


def test_parquet_keeps_its_types(tmp_path):
    times = pd.to_datetime(["2024-01-31 10:00", "2024-02-01 10:00"]).tz_localize("Europe/Paris").as_unit("us")
    frame = pd.DataFrame({"date": times, "item": pd.Categorical(["7", "8"]), "user": [1.0, 2.0], "plays": [3, 0]})
    frame.set_axis([5, 3]).to_parquet(tmp_path / "000000_0")
    frame[:0].to_parquet(tmp_path / "000001_0")
    first, second = datetime.datetime(2024, 1, 31, 9), datetime.datetime(2024, 2, 1, 9)
    assert rows(cs.read_ratings(tmp_path)) == [(1, "7", 3, first), (2, "8", 0, second)]


@pytest.mark.parametrize(
    ("column", "problem"),
    [
        ({"rating": [1, None]}, "row 1: column 'rating'"),
        ({"rating": [1, float("nan")]}, "row 1: column 'rating'"),
        ({"rating": ["1", "good"]}, "row 1: column 'rating'"),
        ({"rating": [[1], [2]]}, "not numbers"),
        ({"user": ["a", None]}, "row 1: column 'user'"),
        ({"user": [1, 1.5]}, "row 1: column 'user'"),
        ({"date": [datetime.date(2024, 1, 31), None]}, "row 1: column 'date'"),
    ],
)
def test_bad_parquet_names_the_row(tmp_path, column, problem):
    pq.write_table(pa.table({"user": [1, 2], "item": [1, 2]} | column), tmp_path / "r.parquet")
    with pytest.raises(ValueError, match=problem):
        cs.read_ratings(tmp_path / "r.parquet")


def test_a_matrix_keeps_its_zeros_and_its_empty_rows(write):
    ratings = cs.read_ratings(write(f"{BANNER} real general\n3 4 2\n1 4 0\n3 1 2.5\n", "r.txt"))
    assert (ratings.user_ids.tolist(), ratings.item_ids.tolist()) == ([1, 2, 3], [1, 2, 3, 4])
    assert rows(ratings) == [(1, 4, 0), (3, 1, 2.5)]


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("matrix", [[[1, 2, 0], [0, 3, 4]], [[1, 2], [2, 0]]])
def test_matrices_that_scipy_writes(tmp_path, matrix, dense):
    scipy.io.mmwrite(tmp_path / "r.mtx", np.array(matrix) if dense else scipy.sparse.coo_array(matrix))
    assert cs.read_ratings(tmp_path / "r.mtx").to_sparse().toarray().tolist() == matrix


@pytest.mark.parametrize(("entry", "problem"), [("1 1 nan", "line 3"), ("1 4 1", "line 3.*column from 1 to 3")])
def test_a_bad_matrix_names_the_line(read, entry, problem):
    with pytest.raises(ValueError, match=problem):
        read(f"{BANNER} real general\n2 3 1\n{entry}\n", "r.mtx")


def test_what_cannot_fit_is_refused(write, tmp_path):
    pq.write_table(pa.table({"user": np.zeros(10**5, int), "item": np.zeros(10**5, int)}), tmp_path / "r.parquet")
    files = {
        write("1,2,3\n" * 10**6, "r.csv"): "at least",
        write(gzip.compress(b"1,2,3\n" * 10**5), "r.csv.gz"): "this far",
        write(gzip.compress(b"1" * 10**7), "line.gz"): "its first",
        write(f"{BANNER} real general\n4000000000 3 1\n1 1 1\n", "r.mtx"): "line 2",
        tmp_path / "r.parquet": "100,000 rows",
    }
    for path, problem in files.items():
        with cs.config(memory_limit="2MB"), pytest.raises(cs.MemoryLimitError, match=problem):
            cs.read_ratings(path)
