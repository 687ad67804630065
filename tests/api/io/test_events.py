import gzip
import sys
from decimal import Decimal
from unittest import mock

import pytest

import coresift as cs
from coresift.data.events import parse_span
from coresift.io import live
from coresift.io.events import MIN_RUN


def read(path, text_ids=None, **options):
    """Read a file as a pipe is read, as its lines arrive. `text_ids` says what the graph's ids are."""
    with path.open() as pipe, mock.patch.object(sys, "stdin", pipe):
        return listed(cs.read_events("-", labels={True: ["x"], False: [0], None: None}[text_ids], **options))


def listed(events):
    return [(u, v, inserts, time and time.value) for _, u, v, inserts, time in events]


@pytest.fixture(params=[1, live.CHUNK_BYTES], ids=["trickling", "at once"])
def any_pace(request, monkeypatch):
    monkeypatch.setattr(live, "CHUNK_BYTES", request.param)


@pytest.mark.usefixtures("any_pace")
@pytest.mark.parametrize(
    "text",
    [
        "1 2 5\n2 3 6\n- 1 2 7",
        "+ 1 2 5\n+\t2  3 6\n- 1 2 7\n",
        "1 2 ADD 5\n2 3 insert 6\n1 2 Remove 7\n",
        "1,2,5,+\n2,3,6,+\n1,2,7,-\n",
        "\ufeffop;from;to;time\r\n+;1;2;5,0\r\n\r\n;;;\r\n+;2;3;6\r\n-;1;2;7\r\n",
        "timestamp,target,source,action,note\r5,2,1,add,\r6,3,2,add,hi\r7,2,1,delete,-\r",
        "Log\n\nsource target t type\n1 2 5 add\n# a remark\n2 3 6 add\nsource target t type\n1 2 7 delete\n",
        "All the events that we have\n1 2 5\n2 3 6\n- 1 2 7\n",
        "# time src dst op\n5 1 2 1\n6 2 3 1\n7 1 2 -1\n",
        'sep=|\n""|"u"|"v"|"ts"|"what"\n"0"|"1"|"2"|"5"|"+"\n"1"|"2"|"3"|"6"|"+"\n"2"|"1"|"2"|"7"|"-"\n',
        "who whom hour\n1 2 5\n2 3 6\n- 1 2 7\n",
    ],
)
def test_the_same_events_however_they_are_saved(write, text):
    assert read(write(text)) == [(1, 2, True, 5), (2, 3, True, 6), (1, 2, False, 7)]


@pytest.mark.usefixtures("any_pace")
@pytest.mark.parametrize(
    "text",
    ["007 Zoë\n- Zoë 7\n", "+,007,Zoë\n-,Zoë,7\n", "from,to,op\n007,Zoë,+\nZoë,7,-\n", "007 Zoë add\nZoë 7 remove"],
)
def test_text_ids_stay_text(write, text):
    assert read(write(text)) == [("007", "Zoë", True, None), ("Zoë", "7", False, None)]


def test_ids_follow_the_graph_s(write):
    assert read(write("1 -2\n"), text_ids=True) == [("1", "-2", True, None)]
    assert read(write("Our log\n1 -2\n"), text_ids=False) == [(1, -2, True, None)]
    with pytest.raises(ValueError, match=r"line 2: .*'007' is not"):
        read(write("7 8\n007 8\n"), text_ids=False)


@pytest.mark.parametrize("separator", [" ", ","])
@pytest.mark.parametrize(
    "date", ["1970-01-02", "1970-01-02 00:00", "1970-01-02T00:00:00Z", "1970-01-02 01:00:00 +01:00", "1970/1/2 0:00"]
)
def test_dates_are_seconds_in_utc(write, date, separator):
    assert read(write(separator.join(["a", "b", date]))) == [("a", "b", True, 86400)]


def test_columns_can_be_given(write):
    assert read(write("9 1 2 -1\n"), source=1, target=2, op=3) == [(1, 2, False, 9)]
    assert read(write("u,v,action\nadd,2,email\n"), op=False) == [("add", "2", True, None)]
    assert read(write("a,b,c\n1,2,3\n"), source="c", target="a", time="b") == [(3, 1, True, 2)]
    assert read(write("1 2 x\n"), time=False) == [(1, 2, True, None)]
    assert read(write("u v\n"), header=False) == [("u", "v", True, None)]


@pytest.mark.parametrize("text", ["", "\n\n", "# nothing yet\n", "source,target,time\n"])
def test_no_events(write, text):
    assert read(write(text)) == []


def test_compressed_files_and_other_encodings(write):
    assert listed(cs.read_events(write(gzip.compress(b"1 2\n"), "e.txt.gz"))) == [(1, 2, True, None)]
    assert read(write("é b\n".encode("utf-16")), encoding="utf-16") == [("é", "b", True, None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2\n\n3\n", "line 3: expected a source and a target"),
        ("3\n1 2\n", "line 1: expected a source and a target"),
        ("a b\nb c\n- a\n", "line 3: expected two ids"),
        ("1 2 5\n2 3\n", "line 2: expected a number as the time"),
        ("1 2\n2 3 5\n", "line 2: expected no time"),
        ("1 2 2024-01-01\n2 3 5\n", "line 2: expected a date"),
        ("1 2 01/02/2024\n", "line 1: .*time_format"),
        ("1;2;1,234\n", "line 1: the time '1,234' is not"),
        ("1 2 nan\n", "line 1: the time 'nan' is not"),
        ("1 2 1 5\n", "line 1: .*pass source and target"),
        ("1 2 1\n1 2 -1\n", "a time or an operation"),
        ("1082040961 1 2\n", "the first field looks like a time"),
        ("u,v,op\n1,2,+\n2,3,toggle\n", r"line 3: expected \+, -"),
        ("u,v,date,time\n1,2,2024-01-01,12:00\n", "the time could be any of"),
        ("u,v\n1,2\n2,3,4\n", "line 3: expected 2 fields"),
        ("1 2\n2 NA\n", "line 2: a stray value"),
        ("a b\n#love b\n", "line 2: .*a comment or a row"),
        ('{"source": 1, "target": 2}\n', "JSON"),
        (b"1 2\n2 \xff\n", "line 2: not utf-8"),
        pytest.param("1" * (2 * live.MAX_LINE_BYTES), "line 1: is longer than", id="endless"),
    ],
)
def test_an_error_names_the_line_and_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(content))


def test_following_waits_for_a_half_written_line_and_notices_a_cut(write):
    path = write("1 2\n2 3")
    events = iter(cs.read_events(path, follow=True))
    assert (next(events)[:3], next(events)) == ((1, 1, 2), None)
    with path.open("a") as file:
        file.write("4\n")
    assert (next(events)[:3], next(events)) == ((2, 2, 34), None)
    path.write_text("")
    with pytest.raises(ValueError, match="cut short"):
        next(events)


def test_times_and_spans_are_exact(write):
    times = [time for *_, time in read(write("1 2 0.1\n1 2 0.3\n1 2 1700000000000000000\n1 2 1700000000000000001\n"))]
    assert (times[1] - times[0], times[3] - times[2]) == (parse_span("0.2", "span").length, 1)
    assert [parse_span(text, "span") for text in ("1.5h", "2 Days", "90")] == [
        (Decimal(5400), True),
        (Decimal(172800), True),
        (Decimal(90), False),
    ]


@pytest.mark.parametrize("text", ["", "0", "-1d", "7y", "1M", "inf", "d"])
def test_a_bad_span(text):
    with pytest.raises(ValueError, match="span must be a positive number"):
        parse_span(text, "span")


@pytest.mark.usefixtures("any_pace")
@pytest.mark.parametrize("top", ["x 4", "O1 4", "a b\nc d", "x 4 y", "Our log of events\nx 4"])
@pytest.mark.parametrize("below", ["1 4\n", "1 4\n1 3\n2 4\n3 5\n"])
def test_a_bad_first_event_is_not_taken_for_a_title(write, top, below):
    with pytest.raises(ValueError, match=r"line [12]: "):
        read(write(f"{top}\n{below}"), text_ids=False)


def test_words_that_may_be_ids_are_not_taken_for_a_title(write):
    with pytest.raises(ValueError, match="line 2: expected no time"):
        read(write("a b\nb c 5\nc d 6\n"))
    assert len(read(write("alice bob\n1 2\n2 3\n"))) == 2
    assert read(write("alice bob\n1 2\n2 3\n"), text_ids=True)[0] == ("alice", "bob", True, None)
    assert len(read(write("alice bob\n1 2\n2 3\n"), header=True)) == 2
    assert len(read(write("Our log\nwho,whom\n1,2\n2,3\n"))) == 2


@pytest.mark.parametrize("text_ids", [None, False, True])
@pytest.mark.parametrize("top", ["Week 12\nsource target", "Our log\nfrom to", "node1 node2", "All that we have"])
def test_a_title_above_a_header_is_skipped(write, top, text_ids):
    assert len(read(write(f"{top}\n1 2\n2 3\n"), text_ids=text_ids)) == 2


@pytest.mark.usefixtures("any_pace")
@pytest.mark.parametrize(
    ("text", "op"),
    [
        ("source,target,type\n1,2,1\n2,3,1\n1,2,-1\n", "type"),
        ("source,target,sign\n1,2,1\n2,3,1\n1,2,-1\n", "sign"),
        ("source,target,x\n1,2,1\n2,3,1\n1,2,0\n", "x"),
        ("source,target,event\n1,2,follow\n2,3,follow\n1,2,unfollow\n", "event"),
        ("source,target,deleted\n1,2,0\n2,3,false\n1,2,1\n", "deleted"),
        ("1 2 1\n2 3 1\n1 2 0\n", 2),
        ("1 1 2\n1 2 3\n-1 1 2\n", 0),
        ("a 1 2\na 2 3\nd 1 2\n", 0),
        ("i 1 2\ni 2 3\nd 1 2\n", 0),
    ],
)
def test_codes_for_operations_are_read_only_when_asked_for(write, text, op):
    with pytest.raises(ValueError, match="pass op"):
        read(write(text))
    assert read(write(text), op=op) == [(1, 2, True, None), (2, 3, True, None), (1, 2, False, None)]
    assert [inserts for _, _, inserts, _ in read(write(text), op=False)] == [True] * 3


@pytest.mark.usefixtures("any_pace")
@pytest.mark.parametrize("text", ["+1 2\n+3 4\n-1 2\n", "-1 2\n", "1 2 0\n3 4 1\n"])
def test_a_sign_or_a_zero_that_may_delete_is_refused(write, text):
    with pytest.raises(ValueError, match="pass op"):
        read(write(text))


@pytest.mark.usefixtures("any_pace")
@pytest.mark.parametrize(
    "text",
    ["0 1 0\n1 2 1\n2 3 2\n", "-1 2\n0 1\n3 4\n", "a b 5\nd c 6\na c 7\n", "u,v,event_id\n1,2,7\n2,3,8\n3,4,9\n"],
)
def test_ids_and_times_may_start_as_codes_do(write, text):
    assert len(read(write(text))) == 3


def test_following_reads_a_replaced_file_to_its_end_and_says_so(write):
    path = write("1 2\n")
    events = iter(cs.read_events(path, follow=True))
    assert (next(events)[:3], next(events)) == ((1, 1, 2), None)
    with path.rename(path.with_suffix(".old")).open("a") as old:
        old.write("2 3\n")
    path.write_text("7 8\n8 9\n9 10\n")
    assert (next(events)[:3], next(events)) == ((2, 2, 3), None)
    with pytest.raises(ValueError, match="was replaced"):
        next(events)


def test_a_long_first_block_is_judged_whole(tmp_path):
    """Its first rows alone would pass for integers, or for operations."""
    path, pairs = tmp_path / "events.txt", [(i, i + 1) for i in range(2, 2 * MIN_RUN + 300)]
    path.write_text("".join(f"{u} {v}\n" for u, v in pairs))
    assert [event[:3] for event in cs.read_events(path)] == [(line, *pair) for line, pair in enumerate(pairs, 1)]
    path.write_text("".join(f"{u} {v}\nann{u} bo{u}\n" if u > 150 else f"{u} {v}\n" for u, v in pairs))
    assert next(iter(cs.read_events(path))).source == "2"
    times = [u % 2 if u < 200 else u for u, _ in pairs]
    path.write_text("".join(f"{u} {v} {time}\n" for (u, v), time in zip(pairs, times, strict=True)))
    assert [event.time.value for event in cs.read_events(path)] == times
