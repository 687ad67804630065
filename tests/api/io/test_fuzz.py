"""Any bytes give a result, or an error that names the file.

``python -m tests.api.io.test_fuzz SECONDS`` tries for longer, from a new seed.
"""

import io
import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.io import text
from tests.api.io.test_corpus import CORPUS
from tests.api.io.test_edge_list import SAME_NUMBERS
from tests.api.io.test_numbered import SAME

PIECES = [
    *(b'0123 \t\n\n\r,;|"#%-+.:[]{}*=\0\xff'[i : i + 1] for i in range(27)),
    *(b"::", b"NA", b"Total", b"from", b"user", b"1e999", b"9" * 25, b"2024-01-31", b"1/2/03 4:05", b"sep=;\n"),
    *("é\xa0\u3000\ufeff\ufdd0\u0663²".encode(), "\u0663".encode(), b"[" * 3000, b"\n" * 200, b"1 2\n" * 200),
]
OPTIONS = [
    *({}, {}, {}, {}, {"header": True}, {"header": False}, {"comments": False}, {"separator": " "}),
    *({"text_ids": True}, {"skip_missing": True}, {"format": "lists"}, {"format": "matrix"}, {"decimal": ","}),
]
READERS = [
    cs.read_graph,
    lambda path, **options: cs.read_graph(path, True, True, **options),
    cs.read_ratings,
    cs.read_table,
    cs.read_rows,
    lambda path, **options: cs.read_rows(path, sets=True, **options),
    lambda path, **options: list(cs.read_events(path, **options)),
]


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def seeds():
    """Return sound files of every format, as (suffix, bytes)."""
    frame, graph = pd.DataFrame({"user": [1, 2], "item": ["a", "b"], "v": [[1.5, 2], [3, 4]]}), nx.path_graph(3)
    texts = [(".txt", content) for content in [*SAME_NUMBERS.values(), *(content for content, _ in CORPUS.values())]]
    texts += [(Path(name).suffix, content) for name, content in SAME.items()]
    texts += [
        (".txt", "0 3 5 7\n1 5\n2 3 7 8 9\n"),
        (".txt", "+ 1 2 2024-01-31 10:00\n- 1 2 2024-02-01 11:00\n"),
        (".txt", "1:\n7,3,2005-09-06\n2:\n8,4,2005-09-07\n"),
        (".txt", "2 2\na 0.5 1.5\nb 2.5 3.5\n"),
        (".csv", ",a,b\na,0,1\nb,1,0\n"),
        (".csv", "Source,Target,Type,date\na,b,Directed,31/01/2024\nb,c,Undirected,01/02/2024\nTotal,,,\n"),
        (".csv", frame.to_csv()),
        (".mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n"),
        (".net", '*Vertices 3\n1 "a b"\n*Arcs\n1 2 1.5\n*Edgeslist\n2 3 1\n'),
        (".jsonl", frame.to_json(orient="records", lines=True)),
        (".gml", "\n".join(nx.generate_gml(graph))),
        (".graphml", "\n".join(nx.generate_graphml(graph))),
    ]
    return [(suffix, content if isinstance(content, bytes) else content.encode()) for suffix, content in texts] + [
        (".parquet", saved(frame.to_parquet)),
        (".xlsx", saved(frame.to_excel)),
        (".npy", saved(lambda file: np.save(file, np.eye(2)))),
        (".npz", saved(lambda file: np.savez(file, np.eye(2)))),
        (".fvecs", np.array([2, 0, 0, 2, 0, 0], np.int32).tobytes()),
    ]


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start = rng.randrange(len(content) + 1)
        end = rng.choice([start, start, start + 1, start + 1, start + 5, len(content)])
        content = content[:start] + rng.choice([b"", *PIECES]) + content[end:]
    return content


def try_file(folder, samples, seed):
    rng = random.Random(seed)
    suffix, content = rng.choice(samples)
    (path := folder / f"fuzzed{suffix}").write_bytes(damaged(content, rng))
    read, options = rng.choice(READERS), rng.choice(OPTIONS)
    try:
        with pytest.MonkeyPatch.context() as patch, cs.config(memory_limit="200MB"):
            patch.setattr(text, "BLOCK_BYTES", rng.choice([30, 2**20]))
            read(path, **options)
    except (cs.InputError, cs.MemoryLimitError) as error:
        assert str(error).startswith(str(path)), (seed, error)  # noqa: PT017 - a result is as good
    except Exception as error:
        raise AssertionError((seed, path.read_bytes()[:200], options)) from error


@pytest.mark.parametrize("first", range(0, 3000, 1000))
@pytest.mark.filterwarnings("error")
def test_damaged_files(tmp_path, first):
    samples = seeds()
    for seed in range(first, first + 1000):
        try_file(tmp_path, samples, seed)


if __name__ == "__main__":
    end, samples = time.monotonic() + float(sys.argv[1]), seeds()
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(random.getrandbits(40))):
            try_file(Path(folder), samples, seed)
