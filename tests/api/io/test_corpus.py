"""One file means one table, whoever reads it, and wherever its blocks end."""

import datetime
import gzip

import pandas as pd
import pytest

import coresift as cs
from coresift.io import text

NUMBERS = [(11, 12, 4.5), (11, 13, 2.0), (14, 12, 3.25)]
NAMES = [("Ash Tree", "Bö, b", 4.5), ("Ash Tree", 'Cy "c"', 2.0), ("Di", "Bö, b", 3.25)]

OF_NUMBERS = {
    "clean": "11,12,4.5\n11,13,2\n14,12,3.25\n",
    "header": "gene_a,gene_b,score\n11,12,4.5\n11,13,2\n14,12,3.25\n",
    "floats for ids": "11.0,12.0,4.5\n11.0,13.0,2\n14.0,12.0,3.25\n",
    "two colons": "11::12::4.5\n11::13::2\n14::12::3.25\n",
    "decimal commas": "11;12;4,5\n11;13;2,0\n14;12;3,25\n",
    "blanks and decimal commas": "11 12 4,5\n11 13 2,0\n14 12 3,25\n",
    "quoted decimal commas": '"11","12","4,5"\n"11","13","2"\n"14","12","3,25"\n',
    "remarks": "11,12,4.5 # good\n11,13,2\n14,12,3.25 #odd\n",
    "remarks between blanks": "11 12 4.5 # good\n11 13 2\n14\t12   3.25 {'a': 1, 'b': 2}\n",
    "title": 'Our "data, 2024\nExported by me\n\nx\ty\tz\n11\t12\t4.5\n11\t13\t2\n14\t12\t3.25\n',
    "padded title": "Our data;;\n;;\nx;y;z\n11;12;4,5\n;;\n11;13;2\n14;12;3,25\n;;\n",
    "title without a header": "All of our data, in May\n11,12,4.5\n11,13,2\n14,12,3.25\n",
    "Windows": "\ufeffsep=;\r\nx;y;z;\r\n11;12;4.5;\r\n11;13;2;\r\n14;12;3.25;\r\n",
    "doubled line ends": "x,y,z\r\r\n11,12,4.5\r\r\n11,13,2\r\r\n14,12,3.25\r\r\n",
    "old Mac": "x,y,z\r11,12,4.5\r11,13,2\r14,12,3.25",
    "UTF-16": "x\ty\tz\n11\t12\t4.5\n11\t13\t2\n14\t12\t3.25\n".encode("utf-16"),
    "psql": " x  | y  |  z\n----+----+------\n 11 | 12 | 4.5\n 11 | 13 | 2\n 14 | 12 | 3.25\n(3 rows)\n",
    "joined": "x,y,z\n11,12,4.5\n\ufeffX,Y,Z\n11,13,2\n# more\n14,12,3.25\n",
    "other spellings": "x,y,z\n11, 12, +4.5\n11,13,2.\n14,12,325E-2\n",
}
OF_NAMES = {
    "quoted": 'Ash Tree,"Bö, b",4.5\nAsh Tree,"Cy ""c""",2\nDi,"Bö, b",3.25\n',
    "tabs": 'Ash Tree\tBö, b\t4.5\nAsh Tree\tCy "c"\t2\nDi\tBö, b\t3.25\n',
    "blanks": 'a b c\n"Ash Tree" "Bö, b" 4.5\n"Ash Tree"  "Cy ""c""" 2\nDi "Bö, b" 3.25\n',
    "padded": 'who; what; stars\nAsh Tree ; "Bö, b"; 4,5\nAsh Tree; Cy "c" ; 2\nDi ;Bö, b; 3,25\n',
}
CORPUS = {name: (content, NUMBERS) for name, content in OF_NUMBERS.items()}
CORPUS |= {f"names, {name}": (content, NAMES) for name, content in OF_NAMES.items()}


def by_rows(*columns):
    return list(zip(*(column.tolist() for column in columns if column is not None), strict=True))


def events(path):
    found = cs.read_events(path, 0, 1, False, 2)
    return [(event.source, event.target, float(event.time.value)) for event in found if event]


READERS = {
    "graph": lambda path: by_rows(*cs.read_graph(path, weight=True).edges()),
    "ratings": lambda path: by_rows(*cs.read_ratings(path).to_arrays()),
    "table": lambda path: [tuple(row.values()) for row in cs.read_table(path).to_pylist()],
    "frame": lambda path: by_rows(*cs.Graph.from_frame(cs.read_table(path), 0, 1, 2).edges()),
    "events": events,
    "shards": lambda path: sorted(by_rows(*cs.shard(path, path.with_name("s"), "ratings").load().to_arrays())),
}


@pytest.mark.parametrize("block_bytes", [7, text.BLOCK_BYTES])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", CORPUS)
def test_every_reader_finds_the_same_rows(write, monkeypatch, name, reader, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    content, expected = CORPUS[name]
    assert READERS[reader](write(content, "data.txt")) == expected


@pytest.mark.parametrize("name", OF_NUMBERS)
def test_the_rows_to_select_from_are_the_same(write, name):
    assert list(map(tuple, cs.read_rows(write(OF_NUMBERS[name])).tolist())) == NUMBERS


@pytest.mark.parametrize("reader", sorted(set(READERS) - {"shards"}))
@pytest.mark.parametrize("form", ["folder", "pattern", "list", "Parquet", "JSON Lines"])
def test_every_reader_takes_several_files(tmp_path, reader, form):
    frame = pd.DataFrame(NUMBERS, columns=["a", "b", "c"])
    (tmp_path / "_SUCCESS").touch()
    for number, part in [(2, frame[:2]), (10, frame[2:])]:
        if form == "Parquet":
            part.to_parquet(tmp_path / f"part-{number}.parquet", index=False)
        elif form == "JSON Lines":
            part.to_json(tmp_path / f"part-{number}.jsonl.gz", orient="records", lines=True)
        else:
            (tmp_path / f"part-{number}.csv.gz").write_bytes(gzip.compress(part.to_csv(index=False).encode()))
    paths = {"pattern": tmp_path / "part-*", "list": [tmp_path / "part-2.csv.gz", str(tmp_path / "part-10.csv.gz")]}
    assert READERS[reader](paths.get(form, tmp_path)) == NUMBERS


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-01-31 18:05", "2024-02-01"),
        ("31.01.2024 18:05", "01.02.2024"),
        ("1/31/2024 6:05 PM", "2/1/2024 12:00 AM"),
        ("1/31/24 18:05", "2/1/24 0:00"),
        ("31-Jan-24 18:05:00", "01-FEB-24"),
        ("Jan 31, 2024 18:05", "February 1, 2024"),
        ("31 January 2024, 19:05 +01:00", "1 February 2024"),
        ("2024/1/31 13:05-05", "2024.02.01"),
    ],
)
def test_dates_are_the_same_however_they_are_spelled(write, cells):
    path = write(f"user;item;date\n1;2;{cells[0]}\n1;3;{cells[1]}\n")
    expected = [datetime.datetime(2024, 1, 31, 18, 5), datetime.datetime(2024, 2, 1)]
    assert cs.read_ratings(path).to_arrays()[3].tolist() == expected
    assert cs.Ratings.from_frame(pd.read_csv(path, sep=";")).to_arrays()[3].tolist() == expected
    assert cs.read_table(path)["date"].to_pylist() == expected
    seconds = [date.replace(tzinfo=datetime.UTC).timestamp() for date in expected]
    assert [event.time.value for event in cs.read_events(path, "user", "item")] == seconds


def test_day_and_month_are_told_apart_by_the_whole_file_or_by_the_caller(write, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 500)
    early = "source,target,date\n" + "1,2,01/02/2024\n" * 3000
    for late, month in [("13/02/2024", 2), ("02/13/2024", 1)]:
        path = write(f"{early}1,2,{late}\n")
        assert cs.read_ratings(path).to_arrays()[3][0].item().month == month
        assert (
            datetime.datetime.fromtimestamp(int(next(iter(cs.read_events(path))).time.value), datetime.UTC).month
            == month
        )
    with pytest.raises(cs.InputError) as refusal:
        cs.read_ratings(path := write(early))
    assert (refusal.value.file, refusal.value.line, refusal.value.option) == (path, 2, "time_format")
    assert cs.read_ratings(path, time_format="%d/%m/%Y").to_arrays()[3][0].item() == datetime.datetime(2024, 2, 1)
    assert cs.read_table(path)["date"][0].as_py() == "01/02/2024"
    packed = cs.read_ratings(write("user,item,date\n1,2,01022024\n"), time_format="%d%m%Y")
    assert packed.to_arrays()[3].tolist() == [datetime.datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("last", "n_rows"),
    [("Total,,9.75", 3), ("Sum,all,9.75", 3), ("TOTAL:", 3), ("Total,Shell,7", 4)],
)
@pytest.mark.parametrize("reader", ["graph", "ratings", "table"])
def test_a_last_row_of_totals_is_skipped_but_a_firm_of_that_name_is_not(write, monkeypatch, reader, last, n_rows):
    monkeypatch.setattr(text, "BLOCK_BYTES", 10)
    assert len(READERS[reader](write(f"a,b,c\nBP,Eni,4.5\nBP,Esso,2\nEni,Esso,3.25\n{last}\n,,\n"))) == n_rows


def test_the_columns_of_a_table_get_their_types(write):
    path = write(
        "n,code,x,gap,flag,word,vector,long\n"
        '1,007,1.5,NA,true,NA,"[1, 2.5]",123456789012345678901\n'
        '-2,12,2,3,FALSE,a,"[3 , 4]",1\n'
    )
    assert cs.read_table(path).to_pydict() == {
        "n": [1, -2],
        "code": ["007", "12"],
        "x": [1.5, 2],
        "gap": [None, 3],
        "flag": [True, False],
        "word": ["NA", "a"],
        "vector": [[1, 2.5], [3, 4]],
        "long": ["123456789012345678901", "1"],
    }
    assert cs.read_table(path, ["X", 0], text_ids=True).to_pydict() == {"x": ["1.5", "2"], "n": ["1", "-2"]}


def test_the_parts_of_a_table_are_matched_by_name_and_keep_their_folders_keys(tmp_path):
    for key, content in [("a%20b", "x,y\n1,2\n"), ("c", "Y,X\n4.5,3\n")]:
        (tmp_path / f"key={key}").mkdir()
        (tmp_path / f"key={key}" / "part-0.csv").write_text(content)
    assert cs.read_table(tmp_path).to_pydict() == {"x": [1, 3], "y": [2, 4.5], "key": ["a b", "c"]}
    (tmp_path / "key=c" / "part-1.csv").write_text("x,z\n1,2\n")
    with pytest.raises(cs.InputError, match=r"part-1\.csv: has \['x', 'z', 'key'\], but"):
        cs.read_table(tmp_path)
