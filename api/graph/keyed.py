"""`reduce_by_key`: MapReduce with a combiner (Dean and Ghemawat, OSDI 2004).

A *block* of consecutive parts is mapped, and its pairs are folded from left to right into a *table*, which is a dict.
The tables are then folded likewise, in the order of their blocks. The blocks follow from the input alone, so the calls
of `reduce` are the same however the work is shared out.
"""

import copy
import enum
import functools
import itertools
import operator
import reprlib
import sys
import time
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from coresift import dispatch
from coresift.dispatch.parts import Recipe, is_dask, listed
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import Executor
from coresift.graph.keyed_memory import KeyedTable, TableBudget
from coresift.graph.keyed_shuffle import shuffled_table

if TYPE_CHECKING:
    from distributed import Client

Reduce = Callable[[Any, Any], Any]

BLOCKS = 128  # more would keep more threads busy, but each one sends its own copy of the common keys
MIN_BLOCKS_PER_THREAD = 4  # so that taking the first block alone costs at most a quarter of the time
LIGHT_SECONDS = 1e-4  # for a part: handing the GIL to another thread and back takes about as long
PAIRS_PER_TICK = 2**14  # a few milliseconds, after which Ctrl-C is seen

_PLAIN = frozenset([int, float, str])  # they neither wrap around nor change
_PLAIN_PAIRS = frozenset([types.GeneratorType, list, zip])  # what `map` mostly gives, and needs no slow test
_MUTABLE = (list, set, dict, bytearray, np.ndarray)  # a reduce may update these in place
_SAME_IN_EVERY_PROCESS = (type(None), type, enum.Enum, types.FunctionType)  # even after pickling
_ABSENT = object()


def _add(earlier: Any, later: Any) -> Any:
    """Add two values, and refuse a sum of integer arrays that wraps around."""
    total = earlier + later
    # An int64 sum has wrapped where its sign is that of neither term.
    if type(total) not in _PLAIN and _dtype_kind(total) == "i" and np.any((total ^ earlier) & (total ^ later) < 0):
        raise ValueError("a sum of arrays does not fit int64; have map give them as floats")
    return total


def _dtype_kind(value: Any) -> str:
    """Return NumPy's code for the kind of a value's dtype, or "" if it has none."""
    return str(getattr(getattr(value, "dtype", None), "kind", ""))


def _as_python_ints(value: Any) -> Any:
    """Return NumPy's integers, alone or in a tuple or list, as Python's, which cannot wrap around."""
    if type(value) is tuple or type(value) is list:
        return value if _PLAIN.issuperset(map(type, value)) else type(value)(map(_as_python_ints, value))
    return int(value) if isinstance(value, np.integer) and _dtype_kind(value) != "m" else value


def _widen_for_sum(value: Any) -> Any:
    """Return a value in a type that can hold sums. In NumPy, True and True add to True, and float16 stops at 2,048."""
    kind = _dtype_kind(value)
    if not kind or kind not in "biuf":
        return value
    if isinstance(value, np.generic):
        return value.item()
    if kind == "f":
        return value.astype(np.float32) if value.dtype == np.float16 else value
    if value.dtype == np.uint64 and np.any(value >= 2**63):
        raise ValueError("map gives an array whose numbers do not fit int64; give it as floats")
    return value if value.dtype == np.int64 else value.astype(np.int64)


def _unchanged(value: Any) -> Any:
    return value


class _Reducer(NamedTuple):
    """How two values are combined."""

    reduce: Reduce
    plain: Reduce
    """The same, and faster, where the later value is a plain number or text."""
    prepare: Callable[[Any], Any]
    """Converts any other value before it is reduced."""


_NAMED = {
    "sum": _Reducer(_add, operator.add, _widen_for_sum),
    "min": _Reducer(min, min, _unchanged),
    "max": _Reducer(max, max, _unchanged),
}


def _reducer(reduce: Reduce | str) -> _Reducer:
    """Check the argument `reduce`, and return what applies it."""
    if isinstance(reduce, str) and reduce in _NAMED:
        return _NAMED[reduce]
    if isinstance(reduce, str) or not callable(reduce):
        error = ValueError if isinstance(reduce, str) else TypeError
        raise error(f"reduce must be a function of two values, 'sum', 'min' or 'max', not {reprlib.repr(reduce)}")
    if reduce is operator.add:
        return _NAMED["sum"]
    return _Reducer(reduce, reduce, _widen_for_sum if reduce is np.add else _as_python_ints)


def _fold_some(reducer: _Reducer, table: KeyedTable, pairs: Iterable[Any]) -> None:
    """Fold pairs into a table. This loop runs for every pair, so its tests take the commonest types first."""
    any_reduce, plain_reduce, prepare = reducer
    for pair in pairs:
        # Unpacking alone would take a word of two letters for a pair.
        if (type(pair) is not tuple and not isinstance(pair, tuple | list)) or len(pair) != 2:
            raise TypeError(f"map must give (key, value) pairs or a mapping, but one item is {reprlib.repr(pair)}")
        key, value = pair
        reduce = plain_reduce
        if type(value) is not int and type(value) not in _PLAIN:
            reduce, value = any_reduce, prepare(value)
        try:
            so_far = table.get(key, _ABSENT)
        except TypeError as error:
            raise TypeError(f"map must give keys that a dict can hold, not {reprlib.repr(key)}") from error
        if so_far is not _ABSENT:
            table[key] = reduce(so_far, value)
        elif type(value) is int:
            table[key] = value
        else:  # a reduce that works in place must reach neither the input nor what a repeated task would read
            table[key] = copy.copy(value) if isinstance(value, _MUTABLE) else value


def _fold(
    reducer: _Reducer,
    budget: TableBudget,
    table: KeyedTable,
    pairs: Iterable[Any],
    tick: Callable[[int], None] | None = None,
) -> None:
    """Fold pairs into a table, within the budget. They go in batches, each taken to be as large as its first pair."""
    rest = iter(pairs)
    for first in rest:
        size = budget.pair_bytes(first)
        more = min(budget.step // size, PAIRS_PER_TICK)
        _fold_some(reducer, table, itertools.chain([first], itertools.islice(rest, more)))
        budget.record(table, size * (1 + more))
        if tick:
            tick(0)


def _map_parts(map: Callable[[Any], Any], block: Iterable[Any], executor: Executor) -> Iterator[Iterable[Any]]:
    """Yield the pairs of each part."""
    for part in block:
        executor.tick(0)
        pairs = map(part)
        if type(pairs) in _PLAIN_PAIRS:
            pass
        elif hasattr(pairs, "items"):
            pairs = pairs.items()
        elif isinstance(pairs, str | bytes) or not isinstance(pairs, Iterable):
            raise TypeError(f"map must give (key, value) pairs or a mapping, not {reprlib.repr(pairs)}")
        yield pairs


def _map_and_combine(
    map: Callable[[Any], Any], reducer: _Reducer, budget: TableBudget, block: Iterable[Any], executor: Executor
) -> KeyedTable:
    """Return the table of one block."""
    table = budget.new_table()
    _fold(reducer, budget, table, itertools.chain.from_iterable(_map_parts(map, block, executor)), executor.tick)
    return table


def _is_nan(key: Any) -> bool:
    differs = key != key
    return differs is True or differs is np.True_  # pandas.NA gives itself, and is a singleton


def _check_keys(keys: Iterable[Any]) -> None:
    """Refuse keys that differ from their own copies: they would meet in one process, but not across two."""
    for key in keys:
        if type(key) is str or type(key) is int:
            continue
        equality: Any = type(key).__eq__
        if isinstance(key, tuple | frozenset):
            _check_keys(key)
        elif equality is object.__eq__ and not isinstance(key, _SAME_IN_EVERY_PROCESS):
            raise TypeError(f"map must give keys that compare by value, which {type(key).__name__} objects do not")
        elif _is_nan(key):
            raise ValueError(f"map gave {key!r} in a key, which is not equal to itself; use None for what is missing")


def _cut_into_blocks(parts: Any) -> list[Recipe]:
    """Return `BLOCKS` lists of parts at most. Each partition of a bag, or each part if any is delayed, is a block."""
    bags = sys.modules.get("dask.bag")  # if it was never imported, `parts` is no bag
    if bags and isinstance(parts, bags.Bag):
        return [Recipe.of(partition) for partition in parts.to_delayed()]
    if is_dask(parts):
        raise TypeError(f"parts may be a Dask bag or a list of delayed values, but not one {type(parts).__name__}")
    if isinstance(parts, str | bytes | bytearray) or not np.iterable(parts):
        raise TypeError(f"parts must be an iterable of parts, not {reprlib.repr(parts)}; put a single one in a list")
    parts = list(parts)
    one_of_each_type = dict(zip(map(type, parts), parts, strict=True)).values()
    if any(map(is_dask, one_of_each_type)):  # a block of several would have them all in memory at once
        return [Recipe(listed, part) if is_dask(part) else Recipe.of([part]) for part in parts]
    cuts = sorted({len(parts) * i // BLOCKS for i in range(BLOCKS + 1)})
    return [Recipe.of(parts[first:last], last - first) for first, last in itertools.pairwise(cuts)]


def _fold_light_blocks(
    executor: Executor, make_table: Callable[..., KeyedTable], blocks: list[Recipe], merge: Reduce
) -> tuple[KeyedTable, list[Recipe]]:
    """Fold the first of many blocks in this thread, while their parts are quick. Return the table and the rest.

    A quick `map` holds the GIL for nearly all of its time, so threads would only hinder each other.
    """
    table: KeyedTable = {}
    if len(blocks) < MIN_BLOCKS_PER_THREAD * executor.slots or any(block.runs_on_workers for block in blocks):
        return table, blocks
    with executor.progress(sum(map(len, blocks))) as advance:
        for done, block in enumerate(blocks, 1):
            start = time.perf_counter()
            table = merge(table, make_table(block.compute(), executor))
            advance(len(block))
            if time.perf_counter() - start > LIGHT_SECONDS * len(block):
                return table, blocks[done:]
    return table, []


def reduce_by_key(
    parts: Iterable[Any],
    map: Callable[[Any], Any],
    reduce: Reduce | Literal["sum", "min", "max"],
    *,
    client: "Client | None" = None,
) -> dict[Any, Any]:
    """Map each part to (key, value) pairs, and combine the values of each key.

    Pairs are combined where they are made. On a cluster, a shuffle then sends each key to one reducer by its hash.
    Values are combined in the order of the parts, and grouped in a way that depends on `parts` alone. So the result is
    the same, bit for bit, on any number of threads or workers.

    Parameters
    ----------
    parts : iterable or dask.bag.Bag
        Anything that `map` takes: texts, paths, arrays. An iterable is listed first, so give large data as paths or as
        Dask values. Delayed values among the parts, and the items of a bag, are computed on the workers.
    map : callable
        ``map(part)`` returns or yields (key, value) pairs, or returns a mapping. It may run on several threads at once,
        and again if a worker is lost, when it must give the same pairs in the same order. Keys are matched as in a
        dict. NaN, and objects that compare by identity, are refused as keys.
    reduce : callable or {"sum", "min", "max"}
        ``reduce(earlier, later)`` combines two values into one. It must be associative, but need not be commutative.
        It may update `earlier` in place only if that is a list, set, dict or array, of which it gets a shallow copy.
        It gets NumPy's integers as Python's, which do not wrap around. ``"sum"`` adds arrays of integers in int64.
    client : optional
        As in `config`, for this call.

    Returns
    -------
    dict
        Each key's combined value, in the order in which the keys first appear.

    Examples
    --------
    >>> import coresift as cs
    >>> texts = ["to be or", "not to be"]
    >>> cs.reduce_by_key(texts, lambda text: ((word, 1) for word in text.split()), "sum")
    {'to': 2, 'be': 2, 'or': 1, 'not': 1}
    """
    settings = current(client=client)
    if not callable(map):
        raise TypeError(f"map must be a function of one part, not {reprlib.repr(map)}")
    reducer = _reducer(reduce)
    budget = TableBudget(settings.free_memory(), settings.thread_count)
    blocks = _cut_into_blocks(parts)
    fold = functools.partial(_fold, reducer, budget)
    make_table = functools.partial(_map_and_combine, map, reducer, budget)

    def merge(merged: KeyedTable, table: KeyedTable) -> KeyedTable:
        fold(merged, table.items())
        return merged

    with dispatch.executor(settings, 0, 0) as executor:
        if settings.client is None or not blocks:
            table, rest = _fold_light_blocks(executor, make_table, blocks, merge)
            table = executor.map_reduce(make_table, rest, merge, table)
        else:
            table = shuffled_table(executor, make_table, blocks, fold)
    _check_keys(table)
    return table
