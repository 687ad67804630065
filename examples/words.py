"""Counts the words of text files, and prints the commonest: python examples/words.py FILE...

Inside ``with cs.local_cluster(n_workers=4):`` the same call runs on four processes, each reading its own files.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import coresift as cs


def words_in(path):
    with Path(path).open(encoding="utf-8", errors="replace") as lines:
        return Counter(word for line in lines for word in re.findall(r"\w+(?:['\u2019]\w+)*", line.casefold()))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python examples/words.py FILE...")
    counts = Counter(cs.reduce_by_key(sys.argv[1:], words_in, "sum"))
    print(f"{counts.total():,} words, {len(counts):,} distinct")
    for word, count in counts.most_common(20):
        print(f"{count:>10,}  {word}")
