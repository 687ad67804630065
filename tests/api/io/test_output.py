import csv
import datetime
import decimal
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coresift.io.datasets import open_dataset
from coresift.io.output import TABLE_WRITERS


def written(path, suffix, rows=(1, 0), id=None):
    table = open_dataset(path, "x", {"id": id}).whole().rows(np.array(rows), {"rank": [1, 2]})
    TABLE_WRITERS[suffix]([table], file := io.BytesIO())
    return pq.read_table(file) if suffix == ".parquet" else file.getvalue().decode()


def test_text_cells_come_back_unchanged(write):
    path = write(
        "x;zip;v;big;=f;rank;rank_1;n;code\n"
        '-1,50;007;1.10;12345678901234567890;"=1;""a""";9;a;NA;1.0\n'
        "2e-3;10;1.1;1;;8;b;3;1.00\n"
    )
    assert written(path, ".csv", id="code").splitlines() == [
        '"rank","code","x","zip","v","big","\'=f","rank_2","rank_1","n"',
        '1,"1.00",2e-3,"10",1.1,"1","",8,"b",3',
        '2,"1.0",-1.50,"007",1.10,"12345678901234567890","\'=1;""a""",9,"a",NA',
    ]
    row = [2, -1.5, "007", 1.1, "12345678901234567890", '=1;"a"', 9, "a", None, 1.0]
    assert list(json.loads(written(path, ".json"))[1].values()) == row
    assert list(written(path, ".parquet").to_pylist()[1].values()) == row


def test_every_kind_of_parquet_column_can_be_written(tmp_path):
    cases = {
        "x": ([1.5, 2], 1.5, "1.5"),
        "nan": ([np.nan, 1], None, "nan"),
        "inf": ([-np.inf, 1], "-inf", "-inf"),
        "null": (pa.nulls(2), None, ""),
        "half": (np.array([0.5, 1], np.float16), 0.5, "0.5"),
        "flag": ([True, None], True, "true"),
        "day": ([datetime.date(2024, 1, 2), None], "2024-01-02", "2024-01-02"),
        "ns": (pa.array([1, None], pa.timestamp("ns", "UTC")), *["1970-01-01 00:00:00.000000001Z"] * 2),
        "span": ([datetime.timedelta(hours=1), None], "1:00:00", "1:00:00"),
        "money": ([decimal.Decimal("-1.10"), None], "-1.10", "-1.10"),
        "bytes": ([b"\xff", None], "ff", "ff"),
        "kind": (pa.array(["=a", None]).dictionary_encode(), "=a", "'=a"),
        "view": (pa.array(["a", None], pa.string_view()), "a", "a"),
        "list": ([[1, np.nan], None], [1, None], "[1.0, null]"),
        "struct": ([{"a": datetime.date(2024, 1, 2)}, None], {"a": "2024-01-02"}, '{"a": "2024-01-02"}'),
        "map": (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())), [["a", 1]], '[["a", 1]]'),
        "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2, dtype=int)), [1, 0], "[1, 0]"),
    }
    pq.write_table(pa.table({name: case[0] for name, case in cases.items()}), path := tmp_path / "t.parquet")
    assert json.loads(written(path, ".json"))[1] == {"rank": 2} | {name: case[1] for name, case in cases.items()}
    assert list(csv.reader(io.StringIO(written(path, ".csv"))))[2][1:] == [case[2] for case in cases.values()]
    assert written(path, ".parquet")["ns"].cast(pa.int64()).to_pylist() == [None, 1]
