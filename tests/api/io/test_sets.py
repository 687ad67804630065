import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coresift.io.datasets import open_dataset

SETS = [[1, 1, 1, 0], [0, 1, 0, 0], [1, 0, 0, 1]]

SAME_SETS = {
    "blanks": "1 2 3 \n2 \n1 4 \n",
    "commas": "1,2,3\r\n2\r\n1, 4",
    "repeats": "1 2 3 1\n2 2\n1 4\n",
    "padded": "1,2,3\n2,,\n1,4,\n",
    "title, comments, empty rows": "May's baskets\n# one\n1 2 3\n\n2\n#two\n1 4\n",
    "words": "a b c\nb\na d\n",
    "items with blanks": "whole milk, rye bread, tea\nrye bread\nwhole milk,jam\n",
    "quoted items": '"a,b",c,d\nc\n"a,b",e\n',
    "007 is not 7": "007 2 3\n2\n007 7\n",
    "Python lists": "[1, 2, 3]\n[2]\n[1, 4]\n",
    "one quoted column": '"a,b,c"\nb\n"a,d"\n',
}


def read(path, format=None, columns=None, as_sets=True, id=None, **layout):
    return open_dataset(path, columns, {"id": id}, as_sets=as_sets, format=format, **layout).whole()


def dense(data):
    assert data.matrix.format == "csr"
    return data.matrix.toarray().tolist()


@pytest.mark.parametrize("name", SAME_SETS)
def test_ways_to_write_the_same_sets(write, name):
    assert dense(read(write(SAME_SETS[name]))) == SETS


@pytest.mark.parametrize("name", ["blanks", "commas", "title, comments, empty rows", "items with blanks"])
def test_ragged_rows_are_sets_unasked(write, name):
    assert dense(read(write(SAME_SETS[name]), as_sets=False)) == SETS


@pytest.mark.parametrize(
    "text",
    [
        "1 2 3\n4 5 6\n7 8\n1 2 3\n4\n",
        "1.5 2 3\n4\n5 6\n",
        "a,1,2\nb,c,3,4\nd,e,f,5,6\n",
        "Some words\nof\nplain old prose\n",
    ],
)
def test_a_damaged_table_is_not_taken_for_sets(write, text):
    with pytest.raises(ValueError, match=r"format='(sets|lists)'"):
        read(write(text), as_sets=False)


@pytest.mark.parametrize("text", ["1,0,1\n0,1,1\n", "user,item\n1,2\n1,3\n", "0.5 1.5\n2.5 3\n", "a,1\nb,2\n"])
def test_a_table_is_taken_for_sets_only_if_told(write, text):
    with pytest.raises(ValueError, match="pass format='table' or format='sets'"):
        read(write(text))
    assert read(write(text), "sets").holds_sets


@pytest.mark.parametrize("text", ["1;2;3\n1,5;2;3\n1,5;2,6;3\n", "x;y;z\n1;2;3\n1,5;2;3\n1,5;2,6;3\n"])
def test_decimal_commas_do_not_make_rows_ragged(write, text):
    assert read(write(text), as_sets=False).matrix.tolist() == [[1, 2, 3], [1.5, 2, 3], [1.5, 2.6, 3]]


@pytest.mark.parametrize("text", ["1,2,3\n4,,6\n7,,\n", "x,y,z\n1,2,3\n4,5\n7,8\n"])
def test_empty_cells_do_not_make_rows_ragged(write, text):
    with pytest.raises(ValueError, match="an empty cell"):
        read(write(text), as_sets=False)


def test_sets_of_one_size(write):
    assert dense(read(write("5 6\n6 7\n"))) == [[1, 1, 0], [0, 1, 1]]


def test_a_header_above_words_is_skipped_if_told(write):
    assert dense(read(write("items\n" + SAME_SETS["words"]), header=True)) == SETS


def test_sets_in_the_columns_of_a_table(write, tmp_path):
    assert dense(read(write("a,b,c,d\n1,1,1,0\n0,1,0,0\n1,0,0,1\n"), "table")) == SETS
    assert dense(read(write('doc,tags\np,"a,b c,d"\nq,b c\nr,"a,e"\n'), columns="tags", id="doc")) == SETS
    pq.write_table(pa.table({"n": [1, 2, 3], "tags": [["a", "b", "c"], ["b", None], ["a", "d"]]}), tmp_path / "t.pq")
    assert dense(read(tmp_path / "t.pq", "sets", as_sets=False)) == SETS
    pq.write_table(pa.table({"flags": SETS}), tmp_path / "t.pq")
    assert dense(read(tmp_path / "t.pq")) == SETS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Baskets\n\na,b\nb\n", {}, "line 1: .* pass header=True"),
        ("user,item\nann,tea\nann,jam\n", {}, "pass format='table' or format='sets'"),
        ("#a #b\nc d\n", {}, "line 1: .* pass comments=True"),
        ("a b\n" * 5 + "c, d\n", {"format": "sets"}, "line 6: .* pass separator"),
        ("1 2,3\n2,5\n1,4,6\n", {"format": "sets"}, "line 1: .* pass separator"),
        ("1 2\n", {"format": "sets", "id": "0"}, "id does not apply to a file of sets"),
        ("a,b\n1,0\n0,2\n", {"format": "table"}, "line 3: sets are read only from 0 and 1"),
    ],
)
def test_errors(write, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(write(text), **options)
