import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coresift.io.datasets import open_dataset

POINTS = [[1.5, 2], [-3, 4.25], [5, 6]]

SAME_POINTS = {
    "commas": "x,y\n1.5,2\n-3,4.25\n5,6\n",
    "no header": "1.5,2\n-3,4.25\n5,6",
    "aligned": "   1.5     2\n    -3  4.25\n     5 \t 6  \n",
    "tabs and spaces": "1.5\t2\n-3 4.25\n5\t6\n",
    "comma and space": "x, y\r\n1.5, 2\r\n-3, 4.25\r\n5, 6\r\n",
    "bars": "\ufeffx|y\n1.5|2\n-3|4.25\n5|6\n",
    "semicolons, decimal commas": "x;y\n1,5;2\n-3;4,25\n5;6\n",
    "decimal commas, no header": "1,5;2,0\n-3,0;4,25\n5,0;6,0\n",
    "blanks, decimal commas": "1,5 2,0\n-3,0 4,25\n5,0 6,0\n",
    "quoted decimal commas": '"x","y"\n"1,5","2"\n"-3","4,25"\n"5","6"\n',
    "other spellings": "x,y\n+1.5,2.\n−3,425E-2\n.5e1,6\n",
    "class and no header": "1.5,2,a\n-3,4.25,b\n5,6,a\n",
    "names and no header": "New York,1.5,2\nLos Angeles,-3,4.25\nSan Jose,5,6\n",
    "text with delimiters": 'name,x,y\n"a, b",1.5,2\n"c|""d""\n# e",-3,4.25\nf;g|h,5,6\n',
    "title": "My points\n\nx,y\n1.5,2\n-3,4.25\n5,6\n",
    "title and no header": "My three points\n1.5 2\n-3 4.25\n5 6\n",
    "padded titles": "Points,,\nExported,2024,\n,,\nname,x,y\na,1.5,2\nb,-3,4.25\nc,5,6\n",
    "title as wide as the table": "My points\n\nx y\n1.5 2\n-3 4.25\n5 6\n",
    "comments and empty rows": "# one\nx,y\n\n1.5,2\n,\n% two\n-3,4.25\n  \n5,6\n#end\n",
    "Excel's sep": "sep=:\nx:y\n1.5:2\n-3:4.25\n5:6\n",
    "empty columns": ",x,y,\n,1.5,2,\n,-3,4.25,\n,5,6,\n",
    "separator ends the rows": "x,y\n1.5,2,\n-3,4.25,\n5,6,\n",
    "last cell left out": "x,y,note\n1.5,2\n-3,4.25,a\n5,6\n",
    "joined files": "x,y\n1.5,2\nx,y\n-3,4.25\n5,6\n",
    "totals": "name,x,y\na,1.5,2\nb,-3,4.25\nc,5,6\nTotal,3.5,12.25\n",
    "savetxt": "# id x y\n7 1.5 2\n8 -3 4.25\n9 5 6\n",
    "pandas": ",x,y\n0,1.5,2\n1,-3,4.25\n2,5,6\n",
    "pandas without names": ",0,1\n0,1.5,2\n1,-3,4.25\n2,5,6\n",
    "pandas twice": "Unnamed: 0,index,x,y\n0,4,1.5,2\n1,5,-3,4.25\n2,6,5,6\n",
    "R": '"x" "y"\n"1" 1.5 2\n"2" -3 4.25\n"3" 5 6\n',
    "ids": "ID,x,userId,y\n9,1.5,4,2\n8,-3,4,4.25\n7,5,3,6\n",
    "codes": "zip,x,y\n02139,1.5,2\n94110,-3,4.25\n10001,5,6\n",
    "years as names": "Region,2019,2020\na,1.5,2\nb,-3,4.25\nc,5,6\n",
    "dates": "day,x,y\n2024-01-02,1.5,2\n2024-01-03,-3,4.25\n2024-01-04,5,6\n",
}


def read(path, columns=None, metric=None, format=None, id=None, **layout):
    return open_dataset(path, columns, {"id": id}, metric, format=format, **layout).whole()


@pytest.mark.parametrize("name", SAME_POINTS)
def test_ways_to_write_the_same_points(write, name):
    assert read(write(SAME_POINTS[name])).matrix.tolist() == POINTS


def test_a_packed_file_is_read_in_blocks(write, monkeypatch):
    monkeypatch.setattr("coresift.io.text.BLOCK_BYTES", 4)
    data = read(write(gzip.compress(SAME_POINTS["text with delimiters"].encode()), "t.csv.gz"))
    assert data.matrix.tolist() == POINTS
    assert data.rows(np.array([2, 1]), {})["name"].to_pylist() == ["f;g|h", 'c|"d"\n# e']


@pytest.mark.parametrize(
    ("text", "options", "matrix"),
    [
        ("1,2,3\n4,5,6\n", {}, [[1, 2, 3], [4, 5, 6]]),
        ("0,1,2\n3,4,5\n", {}, [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n0.5,4,5\n", {}, [[0.5, 4, 5]]),
        ("0,1\n0.5,4\n", {"header": False}, [[0, 1], [0.5, 4]]),
        ("7,8\n1,2\n", {"header": True}, [[1, 2]]),
        ("1.5\n2\n", {}, [[1.5], [2]]),
        ("size\n1,5\n2,25\n", {"separator": ";"}, [[1.5], [2.25]]),
        ("x;y\n1,234;0,5\n", {}, [[1.234, 0.5]]),
        ("x;y\n1,234;5\n", {"decimal": ","}, [[1.234, 5]]),
        ("x;y\n1,234;5\n", {"decimal": "."}, [[1234, 5]]),
        ("x;y\n1.234,5;1\n2.000;2\n", {}, [[1234.5, 1], [2000, 2]]),
        ("tag,x\n#a,1\nb,2\n", {"comments": False}, [[1], [2]]),
        ("tag,x\n#a,1\nb,2\n", {"comments": True}, [[2]]),
        ("x\n05\n0.5\n", {}, [[5], [0.5]]),
        pytest.param("x\n05\n" + "7\n" * 60, {}, [[5]] + [[7]] * 60, id="a stray leading zero"),
        ("index,x\n0.5,1\n", {}, [[0.5, 1]]),
        ("n,x\n5,1\n", {"id": "N"}, [[1]]),
        ("".join(f"{i + 1} {i % 2}\n" for i in range(12)), {}, [[0], [1]] * 6),
        ("Lng,pop,LAT\n10,5,50\n", {"metric": "haversine"}, [[50, 10]]),
        ("50 10\n", {"metric": "haversine"}, [[50, 10]]),
    ],
)
def test_what_is_read(write, text, options, matrix):
    assert read(write(text), **options).matrix.tolist() == matrix


@pytest.mark.parametrize(
    ("columns", "row"),
    [("a", [2]), ("A", [1]), ("X-BOX, id", [3, 0]), ("4,0-1", [4, 0, 1]), ("a-c", [2, 3, 4]), ("x-box-c", [3, 4])],
)
def test_columns_by_name_number_and_range(write, columns, row):
    assert read(write("id,A,a,x-box,c\n0,1,2,3,4\n"), columns).matrix.tolist() == [row]


def test_numbers_are_names_only_if_all_are(write):
    path = write(",0,1,2\n0,5.5,6,7\n1,5.5,6,7\n")
    assert read(path, "0-1").matrix[0].tolist() == [5.5, 6]
    assert read(path, "1-3").matrix[0].tolist() == [5.5, 6, 7]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "has no rows"),
        ("x,y\n", {}, "has no rows"),
        ("x,y\n1,2\n\n3,NaN\n", {}, "line 4: column 'y': expected a finite number, but found 'NaN'"),
        ("1,2\n3,-inf\n", {}, "line 2: column 1: expected a finite"),
        ("1,NA\n3,4\n5,6\n", {}, "line 1: column 1: expected a finite"),
        ("x,y\n1,2\n3,1e999\n", {}, "line 3: column 'y'"),
        ("x,y\n1,\n3,\n5,6\n", {}, "line 2: column 'y': .* an empty cell"),
        ("x,y\n1,2\n3,4\n5,6o\n", {}, "line 4: column 'y': .* '6o'"),
        ("x,y\n1,oops\n3,4\n5,6\n", {}, "line 2: column 'y': .* 'oops'"),
        ("x,y\n#N/A,2\n3,4\n", {}, "line 2: column 'x'"),
        ("x,y\n1,$2\n3,$4\n", {}, r"line 2: column 'y': .* '\$2'"),
        ("x,y\n1,a\n", {"columns": "x,y"}, "column 'y': .*'a'"),
        ("name,text\nc,d\n", {}, "no column of numbers"),
        ("x;y\n1,234;5\n", {}, "line 2: column 'x': .* pass decimal"),
        ("x;y\n1.234;0,5\n", {}, "line 2: column 'x': .* pass decimal"),
        ("size\n1,5\n2,25\n", {}, "pass separator"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", {}, "line 2: expected 2 fields"),
        ("1 2\n3 4\n5\n6 7\n", {}, "line 3: expected 2 fields.*format='(sets|lists)'"),
        ("1\n3 4\n5 6\n6 7\n", {}, "line 1: expected 2 fields"),
        ("0,1\n0.5,4\n", {}, "line 1: .* pass header=True"),
        ("1,oops\n3,4\n5,6\n", {}, "line 1: column 1: .*oops"),
        ("size,mass\nm,kg\n1,2\n3,4\n", {}, "line 1: this line or the next could be the header"),
        ("tag,x\n#a,1\nb,2\n", {}, "line 2: .* pass comments=True"),
        ('[{"x": 1}]', {}, "looks like JSON"),
        ("x,y\n1,2\n", {"columns": "z"}, "'z', which names no columns; the columns are .'x', 'y'."),
        ("x,x\n1,2\n", {"columns": "x"}, "names 2 columns"),
        ("1,2\n", {"columns": "2"}, "the columns are 0 to 1"),
        ("1,2\n", {"columns": "1-0"}, "runs backwards"),
        ("1,2\n", {"columns": "0-1,1"}, "twice"),
        ("x,y\n1,2\n", {"metric": "haversine"}, "latitude and then longitude"),
        ("lon,lat\n1,2\n", {"metric": "haversine", "columns": "lon,lat"}, "latitude and then longitude"),
    ],
)
def test_errors_name_the_place_and_the_cause(write, text, options, message):
    with pytest.raises(ValueError, match=f"graph.txt.*{message}"):
        read(write(text), **options)


def test_the_notes_say_what_was_passed_over(write):
    notes = read(write("Points\nid,name,x,y\n1,a,1,2\n2,b,3,4\n")).notes
    assert notes == ["skipped 1 line(s) of title, from line 1", "columns used: x, y; left out: id, name"]


def test_parquet_lists_are_expanded_and_float32_stays(tmp_path):
    values = pa.array(np.arange(6, dtype=np.float32))
    columns = {
        "id": [7, 8],
        "fixed": pa.FixedSizeListArray.from_arrays(values, 3),
        "text": ["a", "b"],
        "list": pa.array([[6], [7]], pa.list_(pa.float32())),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.PARQUET", row_group_size=1)
    matrix = read(tmp_path / "t.PARQUET", columns="fixed,list").matrix
    assert (matrix.dtype, matrix.tolist()) == (np.float32, [[0, 1, 2, 6], [3, 4, 5, 7]])


def test_the_index_of_pandas_is_no_feature(tmp_path):
    pd.DataFrame(POINTS, index=[5, 9, 2], columns=["x", "y"]).to_parquet(tmp_path / "t.bin")
    assert read(tmp_path / "t.bin", format="parquet").matrix.tolist() == POINTS


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1, None], "row 1: column 'v': expected a finite number"),
        ([[1.0], [np.inf]], "row 1: column 'v': expected a finite number"),
        ([[1.0], None], "row 1: column 'v': expected a list"),
        ([[1, 2], [3, 4], [5]], "row 2: column 'v': expected a list of 2"),
        (["1", "b"], "row 1: column 'v': expected a finite number"),
    ],
)
def test_bad_parquet_columns(tmp_path, column, message):
    pq.write_table(pa.table({"v": column}), tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t.parquet", "v")


def test_npy_is_mapped(tmp_path):
    np.save(path := tmp_path / "t.npy", np.asfortranarray(POINTS, np.float32))
    matrix = read(path).matrix
    assert (type(matrix), matrix.dtype, matrix.tolist()) == (np.memmap, np.float32, POINTS)
    assert read(path, "1").matrix.tolist() == [[2], [4.25], [6]]
    with pytest.raises(ValueError, match="header applies to delimited text"):
        read(path, header=False)


def test_npy_with_named_fields(tmp_path):
    np.save(tmp_path / "t.npy", np.array([("a", 1, [2, 3])], [("name", "U1"), ("x", ">i4"), ("v", "f4", 2)]))
    assert read(tmp_path / "t.npy", columns="x,v").matrix.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, 2], [3, 4], [np.nan, 5]]), "row 2: column 0: expected a finite number"),
        (np.array([{}]), "Python objects, which are never loaded"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.zeros((0, 2)), r"shape \(0, 2\)"),
        (np.array(["a"]), "expected real numbers"),
    ],
)
def test_bad_arrays(tmp_path, monkeypatch, array, message):
    monkeypatch.setattr("coresift.data.features.CELLS_AT_ONCE", 4)
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t.npy")


@pytest.mark.parametrize("name", ["t.npy", "t.parquet"])
@pytest.mark.parametrize("kept", [0, 20, -9])
def test_a_truncated_file_is_named(tmp_path, write, name, kept):
    np.save(tmp_path / "t.npy", POINTS), pq.write_table(pa.table({"x": [1]}), tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=name):
        read(write((tmp_path / name).read_bytes()[:kept], name))
