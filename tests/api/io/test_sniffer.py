"""Cells and rows that look like separators, comments, titles or totals, but are data; and the reverse."""

import csv
import io

import pytest

import coresift as cs
from coresift.io import text


def pairs(path, **options):
    source, target, _ = cs.read_graph(path, **options).edges()
    return [f"{u} > {v}" for u, v in zip(source, target, strict=True)]


@pytest.fixture(params=[7, text.BLOCK_BYTES], autouse=True)
def _any_blocks(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Gene::1\tGene::2\nGene::1\tGene::3\n", ["Gene::1 > Gene::2", "Gene::1 > Gene::3"]),
        ("Gene::1,Gene::2\nGene::1,Gene::3\n", ["Gene::1 > Gene::2", "Gene::1 > Gene::3"]),
        ("std::a std::b\nstd::b std::c\n", ["std::a > std::b", "std::b > std::c"]),
        ("7,std::a,4\n8,std::b,1\n", ["7 > std::a", "8 > std::b"]),
        ("ann\tbo\t0.1,0.2,0.3\nbo\tcy\t0.5,0.6,0.7\n", ["ann > bo", "bo > cy"]),
        ("ann,bo,5;6;7\nbo,cy,8;9;4\n", ["ann > bo", "bo > cy"]),
        ("source target tags\n1 2 5;6;7\n2 3 8;9;4\n", ["1 > 2", "2 > 3"]),
        ("1 2\t3\n2 3\t4\n", ["1 > 2", "2 > 3"]),
        ('"Lee, A." "Roy, B."\n"Roy, B." "Day, C."\n', ["Lee, A. > Roy, B.", "Roy, B. > Day, C."]),
        ('source target note\na b "well ok,"\nb c "fine"\n', ["a > b", "b > c"]),
        ("1\t2,3\n2\t3\n", ["1 > 2", "1 > 3", "2 > 3"]),
        ('source,target\n "a",b\nb,c\n', ["a > b", "b > c"]),
    ],
)
def test_a_delimiter_within_cells_does_not_cut_them(write, content, expected):
    assert pairs(write(content)) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("ann bo\nbo cy\ncy ann\ndi 7\n", ["ann > bo", "bo > cy", "cy > ann", "di > 7"]),
        ("ann bo\ncy di\ned fay\ngus 7\n", ["ann > bo", "cy > di", "ed > fay", "gus > 7"]),
        ("1850,2011\n12,7\n", ["1850 > 2011", "12 > 7"]),
        ("EGFR KRAS\nTP53 MDM2\nCDK2 CCNE1\n", ["EGFR > KRAS", "TP53 > MDM2", "CDK2 > CCNE1"]),
        ("Tide, The\tU7\t1\nHeat\tU2\t2\nUp\tU3\t3\n", ["Tide, The > U7", "Heat > U2", "Up > U3"]),
        ("source,target,note\nShell,BP,x\nEni,Total,\n", ["Shell > BP", "Eni > Total"]),
        ("source,target,note\nShell,BP,x\nTotal,Shell,\n", ["Shell > BP", "Total > Shell"]),
        ("source,target\na,b\n-,-\n", ["a > b", "- > -"]),
        ('source,target\nann,"Saga 2 #1"\nann,Saga 2 #2\n', ["ann > Saga 2 #1", "ann > Saga 2 #2"]),
    ],
)
def test_no_row_of_data_is_taken_for_a_title_a_header_or_totals(write, content, expected):
    assert pairs(write(content)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "src,dst\n5,6\n6,7\n(2 rows affected)\n",
        "src dst\n--- ---\n5 6\n6 7\n\n2 rows selected.\n",
        "+---+---+\n|src|dst|\n+---+---+\n| 5 | 6 |\n| 6 | 7 |\n+---+---+\n2 rows in set (0.00 sec)\n",
        "u v\n- -\n5 6\n6 7\n",
        "from to\n1 5 6\n2 6 7\n",
        "_c0,_c1,_c2\n5,6,1\n6,7,1\n",
        "column_1,column_2,column_3\n5,6,1\n6,7,1\n",
    ],
)
def test_what_programs_print_around_a_table(write, content):
    assert pairs(write(content)) == ["5 > 6", "6 > 7"]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Source,A bank\n\nCountry,1990,2000\nAruba,5,6\nChad,7,8\n", ["Country", "1990", "2000"]),
        ("Country,2020-01-22,2020-01-23\nAruba,5,6\nChad,7,8\n", ["Country", "2020-01-22", "2020-01-23"]),
        ("name,height,mass\n,(m),[kg]\nAsh,5,6\nElm,7,8\n", ["name", "height", "mass"]),
        ("early\tlate\ng1\t5\t6\ng2\t7\t8\n", ["0", "early", "late"]),
        ("# of rooms,price\n5,6\n7,8\n", ["# of rooms", "price"]),
    ],
)
@pytest.mark.parametrize("header", [None, True])
def test_unusual_headers(write, content, names, header):
    assert cs.read_table(write(content), header=header).column_names == names
    assert cs.read_rows(write(content), header=header).tolist() == [[5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("content", "option", "answer", "n_edges"),
    [
        ("0,1,2\n5,6,1.5\n6,7,3.5\n", "header", True, 2),
        ("ann,bo\n" + "U1,U2\n" * 200 + "ann,U3\n", "header", False, 202),
        ("home,away,goals1,goals2\nA,B,3,5\nB,C,3,1\n", "source", "home", 2),
        ("ann bo 3 red|blue\nbo cy 1 red|tan\n", "separator", "|", 2),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(write, content, option, answer, n_edges):
    with pytest.raises(cs.InputError) as refusal:
        cs.read_graph(path := write(content))
    assert refusal.value.option == option
    more = {"source": {"target": "away"}, "separator": {"header": False}}.get(option, {})
    assert cs.read_graph(path, **{option: answer}, **more).n_edges == n_edges


def test_a_header_on_the_callers_word_is_not_sought_among_the_rows(write):
    assert cs.read_table(write("word\nthe\nword\nWord\n"), header=True)["word"].to_pylist() == ["the", "word", "Word"]
    assert pairs(write("a,b\nA,B\nB,C\n"), header=True) == ["A > B", "B > C"]


def test_a_hash_within_a_row_of_delimited_text_is_text(write):
    table = cs.read_table(write("n\tsize\tcolour\tprice\n1\t5\t#ff0000\t3.5\n# more\n2\t6\t12 #5\t1\n"))
    assert table.to_pydict() == {"n": [1, 2], "size": [5, 6], "colour": ["#ff0000", "12 #5"], "price": [3.5, 1]}


@pytest.mark.parametrize("n_lines", [3, 60, 4000])
def test_quoted_cells_of_many_lines(write, n_lines):
    rows = [[i, i / 2, 'a 5 ", b 12\n' * n_lines + "end"] for i in range(3)]
    content = io.StringIO()
    csv.writer(content).writerows([["id", "x", "review"], *rows])
    assert [list(row.values()) for row in cs.read_table(write(content.getvalue())).to_pylist()] == rows


def test_an_inch_mark_opens_no_cell(write):
    table = cs.read_table(write("name,note\n" + 'pipe 5 ",x\n"Bo  ","one\ntwo"\n' * 100))
    assert table.to_pydict() == {"name": ['pipe 5 "', "Bo"] * 100, "note": ["x", "one\ntwo"] * 100}


@pytest.mark.parametrize("separator", [", ", "; ", ",\t"])
@pytest.mark.parametrize("names", [("a", "b"), ("x1", "x2"), ("source", "target")])
def test_a_blank_after_each_separator(write, separator, names):
    table = cs.read_table(write("\n".join(map(separator.join, [names, ("1.5", "20.25"), ("3.5", "40.75")]))))
    assert table.to_pydict() == {names[0]: [1.5, 3.5], names[1]: [20.25, 40.75]}


def test_signs_among_the_words_of_vectors(write):
    path = write('the 0.1 0.2\n, 0.3 0.4\n" 0.5 0.6\n# 0.7 0.8\n')
    with pytest.raises(cs.InputError, match="could be a comment"):
        cs.read_rows(path)
    assert cs.read_table(path, comments=False)["0"].to_pylist() == ["the", ",", '"', "#"]


def test_the_weights_that_networkx_writes(write):
    path = write("1 2 {'weight': 3}\n2 3 {'kind': 'a, b', 'weight': np.float64(0.5)}\n")
    assert cs.read_graph(path, weight=True).edges()[2].tolist() == [3, 0.5]
