import pyarrow as pa
import pytest

import coresift as cs
from coresift.data.worker_parts import reading_executor
from coresift.dispatch.settings import current
from coresift.io.worker_output import write_parquet

pytest.importorskip("distributed")


def write(client, folder, numbers):
    with reading_executor(current(client=client)) as executor:
        return write_parquet(executor, executor.map(lambda n, _: pa.table({"n": [12 // n] * n}), numbers), folder)


def test_a_folder_is_replaced_whole_or_not_at_all(client, tmp_path):
    write(client, tmp_path / "out", [1, 2, 3])
    assert write(client, tmp_path / "out", [2, 1]) == 3
    with pytest.raises(ZeroDivisionError):
        write(client, tmp_path / "out", [3, 0])
    assert cs.read_table(tmp_path / "out")["n"].to_pylist() == [6, 6, 12]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_of_other_files_is_left_alone(client, tmp_path):
    (tmp_path / "part-0.parquet").write_text("mine")
    with pytest.raises(cs.InputError, match="did not write"):
        write(client, tmp_path, [1])
    assert (tmp_path / "part-0.parquet").read_text() == "mine"
