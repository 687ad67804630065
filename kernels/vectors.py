"""Vectors of floats as values in Numba kernels, with ``+``, ``-``, ``*``, ``/`` and ``<``. A scalar fills all lanes.

They are LLVM vectors, so they use the full width of any CPU, and a sum's order is the same on all.

The public names at the end of the file are Numba intrinsics, which only compiled code can call. An ``index`` into an
array is flat, and is not checked. Most private functions define one intrinsic each: they take the arguments' types, and
return a signature and a function that emits LLVM code.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.memory import LINE as LINE
from coresift.kernels.memory import aligned as aligned

Vector = Any
"""A vector of float32, float64 or a comparison's flags. It exists in compiled code only."""

# The features that Numba compiles for, and keys its cache by.
_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# The lanes of a float32 vector. Six such vectors fill three quarters of the registers, of which there are 32 of 16
# lanes with AVX-512, and otherwise 16 of 8 lanes or 32 of 4.
SINGLES = 64 if "+avx512f" in _CPU_FEATURES else 16
DOUBLES = 8  # the lanes of a float64 vector: one cache line
SQUARE = 8  # the side of the matrix that `transpose` moves
FOLDED = 16  # the running sums of `fold_into`: the least value of SINGLES

# Products of bytes. Without VNNI, pairs of them are added in 16 bits, so the unsigned bytes must stay below 128.
_HAS_VNNI = "+avx512vnni" in _CPU_FEATURES or "+avxvnni," in f"{_CPU_FEATURES},"
_BYTE_LANES = 16 if "+avx512vnni" in _CPU_FEATURES or ("+avx512bw" in _CPU_FEATURES and not _HAS_VNNI) else 8
HAS_BYTE_PRODUCTS = "+avx2" in _CPU_FEATURES
MAX_UNSIGNED_BYTE = 255 if _HAS_VNNI else 127


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    array = aligned(shape, dtype)
    array[...] = 0
    return array


class _VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a `Vector`."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")

    @property
    def llvm(self) -> Any:
        elements = {types.float32: ir.FloatType(), types.float64: ir.DoubleType(), types.boolean: ir.IntType(1)}
        return ir.VectorType(elements[self.element], self.lanes)


register_model(_VectorType)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))
_INT = ir.IntType(32)


def _first_vector(kinds: Any) -> Any:
    """Return the first of some Numba types that is a vector of floats, or None."""
    return next((kind for kind in kinds if isinstance(kind, _VectorType) and kind.element != types.boolean), None)


def _lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Emit a vector of the chosen lanes of another."""
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Return an operation's values, with each scalar broadcast to a vector like the others."""
    vector = _first_vector(kinds)

    def filled(kind: Any, value: Any) -> Any:
        value = context.cast(builder, value, kind, vector.element)
        return _lanes(builder, builder.insert_element(vector.llvm(None), value, _INT(0)), [0] * vector.lanes)

    return [v if isinstance(kind, _VectorType) else filled(kind, v) for kind, v in zip(kinds, values, strict=True)]


def _call(builder: Any, name: str, *values: Any) -> Any:
    """Emit a call of LLVM's intrinsic `name` on vectors of one type."""
    kind = values[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), values)


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any], compares: bool = False) -> None:
    """Define a binary operator for two vectors, or a vector and a scalar. If it `compares`, it gives flags."""

    def typer(a: Any, b: Any) -> Any:
        vector = _first_vector((a, b))
        return _VectorType(types.boolean, vector.lanes) if vector and compares else vector

    type_callable(symbol)(lambda context: typer)
    for kinds in [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]:
        lower_builtin(symbol, *kinds)(
            lambda context, builder, signature, args: emit(builder, *_operands(context, builder, signature.args, args))
        )


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)


def _lanewise(count: int, emit: Callable[..., Any]) -> Callable[..., Vector]:
    """Define an intrinsic of `count` operands that treats each lane alike."""

    def emit_broadcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, args))

    def typed(*kinds: Any) -> Any:
        return _first_vector(kinds)(*kinds), emit_broadcast

    # Numba reads the number of arguments from the typer's signature.
    typers = [lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c)]
    return cast(Callable[..., Vector], intrinsic(typers[count - 1]))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _add_common_bits(builder: Any, count: Any, a: Any, b: Any) -> Any:
    words = ir.VectorType(_INT, count.type.count)
    common = _call(builder, "ctpop", builder.and_(builder.bitcast(a, words), builder.bitcast(b, words)))
    return builder.fadd(count, builder.sitofp(common, count.type))


def _x86(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}"), values)


def _byte_products_in_register(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Each of the values is one register of words."""
    if _HAS_VNNI:
        return _x86(builder, f"avx512.vpdpbusd.{32 * _BYTE_LANES}", total.type, total, unsigned, signed)
    pairs, quads = ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    if _BYTE_LANES == 16:
        pairs, quads = "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"
    octets, halves = ir.VectorType(ir.IntType(8), 4 * _BYTE_LANES), ir.VectorType(ir.IntType(16), 2 * _BYTE_LANES)
    sums = _x86(builder, pairs, halves, builder.bitcast(unsigned, octets), builder.bitcast(signed, octets))
    return builder.add(total, _x86(builder, quads, total.type, sums, ir.Constant(halves, [1] * halves.count)))


def _add_byte_products(builder: Any, *values: Any) -> Any:
    lanes = values[0].type.count
    words = [builder.bitcast(value, ir.VectorType(_INT, lanes)) for value in values]
    if not HAS_BYTE_PRODUCTS:  # it is never run, but the tile that names it must compile
        return values[0]
    parts = [
        _byte_products_in_register(builder, *(_lanes(builder, own, [*range(i, i + _BYTE_LANES)]) for own in words))
        for i in range(0, lanes, _BYTE_LANES)
    ]
    while len(parts) > 1:
        both = ir.Constant(ir.VectorType(_INT, 2 * parts[0].type.count), list(range(2 * parts[0].type.count)))
        parts = [builder.shuffle_vector(*pair, both) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return builder.bitcast(parts[0], values[0].type)


def _from_integers(builder: Any, vector: Any) -> Any:
    return builder.sitofp(builder.bitcast(vector, ir.VectorType(_INT, vector.type.count)), vector.type)


def _power_of_two(builder: Any, exponents: Any) -> Any:
    count = exponents.type.count
    words = ir.VectorType(ir.IntType(64), count)
    whole = builder.sext(builder.fptosi(exponents, ir.VectorType(_INT, count)), words)
    biased = builder.add(whole, ir.Constant(words, [1023] * count))
    return builder.bitcast(builder.shl(biased, ir.Constant(words, [52] * count)), exponents.type)


def _address(context: Any, builder: Any, array: Any, value: Any, index: Any, kind: Any) -> Any:
    """Emit a pointer of the type `kind` to an element of `value`, an array of the Numba type `array`."""
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def _loader(element: Any, lanes: int) -> Callable[[NDArray[Any], Any], Vector]:
    """Define an intrinsic that loads `lanes` numbers, and converts them to `element`."""
    vector = _VectorType(element, lanes)

    def typer(typing: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            stored = ir.VectorType(context.get_data_type(array.dtype), lanes)
            values = builder.load(_address(context, builder, array, args[0], args[1], stored), align=4)
            widen = builder.uitofp if isinstance(array.dtype, types.Integer) else builder.fpext
            return values if array.dtype == element else widen(values, vector.llvm)

        return vector(array, types.int64), emit

    return cast(Callable[[NDArray[Any], Any], Vector], intrinsic(typer))


def _halved(builder: Any, vector: Any, lanes: int, combine: Callable[..., Any] = ir.IRBuilder.fadd) -> Any:
    """Emit code that combines the two halves of a vector, again and again, until `lanes` lanes are left."""
    while vector.type.count >= 2 * lanes:
        half = vector.type.count // 2
        lower = _lanes(builder, vector, list(range(half)))
        upper = _lanes(builder, vector, list(range(half, 2 * half)))
        vector = combine(builder, lower, upper)
    return vector


def _reducer(combine: Callable[..., Any]) -> Callable[[Vector], float]:
    """Define an intrinsic that combines all lanes into one number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_halved(builder, args[0], 1, combine), _INT(0))

    return cast(Callable[[Vector], float], intrinsic(lambda _, vector: (vector.element(vector), emit)))


def _fold_into(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        folded = _halved(builder, args[2], FOLDED)
        address = _address(context, builder, array, args[0], args[1], folded.type)
        builder.store(builder.fadd(builder.load(address, align=4), folded), address, align=4)

    return types.void(array, types.int64, vector), emit


def _store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), vector.lanes)
        values = args[2] if array.dtype == vector.element else builder.fptrunc(args[2], stored)
        builder.store(values, _address(context, builder, array, args[0], args[1], stored), align=4)

    return types.void(array, types.int64, vector), emit


def _add_integers(builder: Any, address: Any, integers: Any) -> None:
    builder.store(builder.add(builder.load(address, align=4), integers), address, align=4)


def _add_rounded(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(_INT, vector.lanes)
        integers = builder.fptosi(_call(builder, "rint", args[2]), words)
        _add_integers(builder, _address(context, builder, array, args[0], args[1], words), integers)

    return types.void(array, types.int64, vector), emit


def _taken(context: Any, builder: Any, array: Any, value: Any, index: Any) -> Any:
    """Emit code that loads a line of 32-bit integers, and leaves zeros."""
    words = ir.VectorType(_INT, LINE // 4)
    address = _address(context, builder, array, value, index, words)
    integers = builder.load(address, align=4)
    builder.store(words(None), address, align=4)
    return integers


def _move_integers(typing: Any, array: Any, source: Any, target: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = _taken(context, builder, array, args[0], args[1])
        _add_integers(builder, _address(context, builder, array, args[0], args[2], integers.type), integers)

    return types.void(array, types.int64, types.int64), emit


def _take_integers(typing: Any, array: Any, index: Any) -> Any:
    vector = _VectorType(types.float32, LINE // 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(_taken(context, builder, array, *args), vector.llvm)

    return vector(array, types.int64), emit


def _store_bytes(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        octets = ir.VectorType(ir.IntType(8), vector.lanes)
        values = builder.trunc(builder.fptosi(args[2], ir.VectorType(_INT, vector.lanes)), octets)
        builder.store(values, _address(context, builder, array, args[0], args[1], octets), align=1)

    return types.void(array, types.int64, vector), emit


def _store_halves(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words, halves = (ir.VectorType(ir.IntType(bits), vector.lanes) for bits in (32, 16))
        high = builder.lshr(builder.bitcast(args[2], words), ir.Constant(words, [16] * vector.lanes))
        builder.store(builder.trunc(high, halves), _address(context, builder, array, args[0], args[1], halves), align=2)

    return types.void(array, types.int64, vector), emit


def _halves(typing: Any, array: Any, index: Any) -> Any:
    vector = _VectorType(types.float32, SINGLES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words, halves = (ir.VectorType(ir.IntType(bits), SINGLES) for bits in (32, 16))
        high = builder.load(_address(context, builder, array, args[0], args[1], halves), align=2)
        return builder.bitcast(builder.shl(builder.zext(high, words), ir.Constant(words, [16] * SINGLES)), vector.llvm)

    return vector(array, types.int64), emit


def _store_bits(typing: Any, array: Any, index: Any, flags: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(flags.lanes)
        first = _address(context, builder, array, args[0], args[1].type(0), bits)
        builder.store(builder.bitcast(args[2], bits), builder.gep(first, [args[1]]))

    return types.void(array, types.int64, flags), emit


def _as_bits(typing: Any, flags: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(flags.lanes)), ir.IntType(64))

    return types.int64(flags), emit


def _as_flags(typing: Any, bits: Any, like: Any) -> Any:
    flags = _VectorType(types.boolean, like.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(flags.lanes)), flags.llvm)

    return flags(types.int64, like), emit


def _popcount(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


def _line_of(array: Any, count: int = 1) -> Any:
    """Return the type of a vector that holds `count` cache lines of an array."""
    return _VectorType(array.dtype, count * LINE * 8 // array.dtype.bitwidth)


def _load_as(vector: Any, array: Any, *more: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], vector.llvm), align=4)

    return vector(array, types.int64, *more), emit


def _line(typing: Any, array: Any, index: Any) -> Any:
    return _load_as(_line_of(array), array)


def _lines(typing: Any, array: Any, index: Any, count: Any) -> Any:
    return _load_as(_line_of(array, len(count)), array, count)


def _products(typing: Any, a: Any, b: Any) -> Any:
    lanes = LINE * 8 // a.element.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = [[_lanes(builder, x, list(range(i, i + lanes))) for x in args] for i in range(0, a.lanes, lanes)]
        total = builder.fmul(*pairs[0])
        for pair in pairs[1:]:
            total = _call(builder, "fmuladd", *pair, total)
        return total

    return _VectorType(a.element, lanes)(a, b), emit


def _squarer(lane_at: Callable[[int, int], int]) -> Callable[[Vector], Vector]:
    """Define an intrinsic that makes a square matrix, with a vector's lane ``lane_at(row, column)`` in each cell."""

    def typer(typing: Any, vector: Any) -> Any:
        lanes = [lane_at(*divmod(cell, vector.lanes)) for cell in range(vector.lanes**2)]
        return _VectorType(vector.element, len(lanes))(vector), lambda _, builder, __, args: _lanes(
            builder, args[0], lanes
        )

    return cast(Callable[[Vector], Vector], intrinsic(typer))


def _zeros(typing: Any, array: Any) -> Any:
    return _line_of(array)(array), lambda *_: _line_of(array).llvm(None)


def _one(typing: Any, array: Any, index: Any) -> Any:
    result = types.int64 if isinstance(array.dtype, types.Integer) else array.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, array, args[0], args[1], context.get_data_type(array.dtype)))
        return context.cast(builder, value, array.dtype, result)

    return result(array, types.int64), emit


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        hint = [_INT(0), _INT(3), _INT(1)]  # to read, into every level, as data
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *hint])

    return types.void(array, types.int64), emit


def _totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def paired(left: Any, right: Any, run: int) -> Any:
            """Add neighbouring runs of lanes. Within each four lanes, the left's sums and the right's take turns."""
            lanes = [i - i % (2 * run) + i % run + i // run % 2 * a.lanes for i in range(a.lanes)]
            masks = (ir.Constant(ir.VectorType(_INT, a.lanes), [lane + by for lane in lanes]) for by in (0, run))
            return builder.fadd(*(builder.shuffle_vector(left, right, mask) for mask in masks))

        return _halved(builder, paired(paired(args[0], args[1], 1), paired(args[2], args[3], 1), 2), 4)

    return _VectorType(a.element, 4)(a, b, c, d), emit


def _transpose(typing: Any, source: Any, first: Any, stride: Any, target: Any, at: Any, target_stride: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = ir.VectorType(context.get_data_type(source.dtype), SQUARE)

        def address(array: Any, value: Any, start: Any, step: Any, i: int) -> Any:
            return _address(context, builder, array, value, builder.add(start, builder.mul(step, step.type(i))), line)

        rows = [builder.load(address(source, args[0], args[1], args[2], i), align=4) for i in range(SQUARE)]
        half = SQUARE // 2
        zips = [[top + i // 2 + i % 2 * SQUARE for i in range(SQUARE)] for top in (0, half)]
        masks = [ir.Constant(ir.VectorType(_INT, SQUARE), lanes) for lanes in zips]
        for _ in range(half.bit_length()):  # perfect shuffles
            rows = [builder.shuffle_vector(rows[i], rows[i + half], mask) for i in range(half) for mask in masks]
        for i, row in enumerate(rows):
            builder.store(row, address(target, args[3], args[4], args[5], i), align=4)

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), emit


# Lane by lane
sqrt = _lanewise(1, lambda builder, a: _call(builder, "sqrt", a))
absolute = _lanewise(1, lambda builder, a: _call(builder, "fabs", a))
maximum = _lanewise(2, _larger)
minimum = _lanewise(2, _smaller)
differ = _lanewise(2, lambda builder, a, b: builder.uitofp(builder.fcmp_unordered("!=", a, b), a.type))
"""1 where the lanes differ, else 0."""
where = _lanewise(3, ir.IRBuilder.select)
add_product = _lanewise(3, lambda builder, total, a, b: _call(builder, "fmuladd", a, b, total))
"""``add_product(total, a, b)`` is ``total + a * b``, fused where the CPU can."""
subtract_product = _lanewise(3, lambda builder, total, a, b: _call(builder, "fmuladd", builder.fneg(a), b, total))
add_common_bits = _lanewise(3, _add_common_bits)
"""``add_common_bits(count, a, b)`` adds the popcount of ``a & b``, whose lanes hold bits rather than numbers."""
add_byte_products = _lanewise(3, _add_byte_products)
"""``add_byte_products(total, unsigned, signed)`` adds the four products of each lane's bytes to its 32-bit integer."""
from_integers = _lanewise(1, _from_integers)
"""The numbers of lanes that hold the bits of 32-bit integers."""
rounded = _lanewise(1, lambda builder, a: _call(builder, "rint", a))
power_of_two = _lanewise(1, _power_of_two)
"""2 to the power of whole float64 numbers from −1,022 to 1,023."""
floor = _lanewise(1, lambda builder, a: _call(builder, "floor", a))

# Loads and stores
singles = _loader(types.float32, SINGLES)
"""``singles(array, index)`` loads `SINGLES` lanes as float32."""
doubles = _loader(types.float64, DOUBLES)
"""``doubles(array, index)`` loads `DOUBLES` lanes, and widens them to float64."""
sixteen_doubles = _loader(types.float64, 16)
"""As `doubles`, for loops whose running sums need more registers to hide their latency."""
four = _loader(types.float32, 4)
"""``four(array, index)`` loads four lanes as float32."""
line = cast(Callable[[NDArray[Any], Any], Vector], intrinsic(_line))
"""``line(array, index)`` loads a cache line, `LINE` bytes, of the array's own type."""
lines = cast(Callable[[NDArray[Any], Any, Any], Vector], intrinsic(_lines))
"""``lines(array, index, count)`` loads a `jit.Count` of lines as one vector."""
zeros = cast(Callable[[NDArray[Any]], Vector], intrinsic(_zeros))
"""``zeros(array)`` is a vector of zeros, of the type that `line` would load."""
one = cast(Callable[[NDArray[Any], Any], Any], intrinsic(_one))
"""``one(array, index)`` loads one number, with no check for a negative index. An integer becomes int64."""
prefetch = cast(Callable[[NDArray[Any], Any], None], intrinsic(_prefetch))
"""``prefetch(array, index)`` asks the CPU to bring an element into its caches."""
store = cast(Callable[[NDArray[Any], Any, Vector], None], intrinsic(_store))
"""``store(array, index, vector)`` stores all lanes, rounded to the array's type."""
add_rounded = cast(Callable[[NDArray[np.uint32], Any, Vector], None], intrinsic(_add_rounded))
"""``add_rounded(array, index, vector)`` adds the nearest integer of each float32 lane. Sums wrap."""
move_integers = cast(Callable[[NDArray[np.uint32], Any, Any], None], intrinsic(_move_integers))
"""``move_integers(array, source, target)`` adds one line of integers to another, and leaves zeros in the first."""
take_integers = cast(Callable[[NDArray[np.uint32], Any], Vector], intrinsic(_take_integers))
"""``take_integers(array, index)`` loads a line of integers as float32, and leaves zeros."""
store_bytes = cast(Callable[[NDArray[np.uint8], Any, Vector], None], intrinsic(_store_bytes))
"""``store_bytes(array, index, vector)`` stores whole numbers from −128 to 255 as their lowest bytes."""
store_halves = cast(Callable[[NDArray[np.uint16], Any, Vector], None], intrinsic(_store_halves))
"""``store_halves(array, index, vector)`` stores the upper 16 bits of each float32, which rounds it towards 0."""
halves = cast(Callable[[NDArray[np.uint16], Any], Vector], intrinsic(_halves))
"""``halves(array, index)`` loads `SINGLES` lanes that `store_halves` wrote."""
fold_into = cast(Callable[[NDArray[np.float32], Any, Vector], None], intrinsic(_fold_into))
"""``fold_into(array, index, vector)`` adds the lanes to the `FOLDED` sums that start at `index`."""
store_bits = cast(Callable[[NDArray[Any], Any, Vector], None], intrinsic(_store_bits))
"""``store_bits(array, index, flags)`` stores a comparison's lanes as bits. The index counts such groups of bits."""
transpose = cast(Callable[[NDArray[Any], Any, Any, NDArray[Any], Any, Any], None], intrinsic(_transpose))
"""``transpose(source, index, stride, target, index, stride)`` copies a `SQUARE` matrix, with rows as columns."""

# Across lanes
total = _reducer(ir.IRBuilder.fadd)
highest = _reducer(_larger)
lowest = _reducer(_smaller)
totals = cast(Callable[[Vector, Vector, Vector, Vector], Vector], intrinsic(_totals))
"""The `total` of each of four vectors, as four lanes."""
products = cast(Callable[[Vector, Vector], Vector], intrinsic(_products))
"""The products of the lanes of two vectors of `lines`, added up into one line."""
as_rows = _squarer(lambda _, column: column)
"""A square matrix, row after row, each of whose rows is the vector."""
as_columns = _squarer(lambda row, _: row)
"""The transpose of `as_rows`. So ``as_columns(a) * as_rows(b)`` is the outer product of a and b."""
as_bits = cast(Callable[[Vector], int], intrinsic(_as_bits))
"""A comparison's lanes as the bits of an integer."""
as_flags = cast(Callable[[Any, Vector], Vector], intrinsic(_as_flags))
"""``as_flags(bits, like)`` undoes `as_bits`, for as many lanes as the vector `like` has."""
popcount = cast(Callable[[Any], int], intrinsic(_popcount))
"""The number of set bits in a 64-bit word."""
