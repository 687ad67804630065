// Runs a CUDA grid on one CPU thread: blocks one after another, each of a block's threads as a fiber.
//
// A warp runs as far as it can before the next one starts, which is the order least kind to a missing barrier.
// Kernels are built with -fsanitize=kernel-address, which calls the hooks at the end of this file before each access.

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "cuda.h"

Dim3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" { __attribute__((visibility("hidden"))) float shim_inexact; }  // build.py multiplies float32 roots and quotients by it
extern char __ehdr_start, _end;  // this library's own code and globals

namespace {

using Word = unsigned long long;
struct Range { Word begin, end; };
enum State { FRESH, READY, EXCHANGING, AT_BARRIER, DONE };
struct Fiber { jmp_buf start, resume; State state; int line; Word value; };

constexpr unsigned MAX_THREADS = 1024, STACK = 64 * 1024, MAX_SHARED = 48 * 1024, POISON = 0xA5;

Fiber fibers[MAX_THREADS];
Word exchanged[MAX_THREADS / 32][33];  // each lane's value, then their ballot
char* stacks;
unsigned running;
jmp_buf scheduler, abandon;
void (*entry)(void**);
void** arguments;
char fault[256];
Word accesses;

const Range *arrays, *arrays_end;
alignas(16) char shared_memory[MAX_SHARED];
std::map<int, char*> shared_arrays;
unsigned long shared_used;

[[noreturn]] void fail(const char* what) {
    snprintf(fault, sizeof fault, "%s in block (%u, %u), thread %u", what, blockIdx.x, blockIdx.y, running);
    _longjmp(abandon, 1);
}

// swapcontext makes a system call, so it only sets a fiber up; _setjmp and _longjmp do the switching.
void fiber_main() {
    if (!_setjmp(fibers[running].start)) _longjmp(scheduler, 1);
    entry(arguments);
    fibers[running].state = DONE;
    _longjmp(scheduler, 1);
}

void make_fibers() {
    stacks = (char*)mmap(nullptr, (size_t)STACK * MAX_THREADS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (running = 0; running < MAX_THREADS; ++running) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack = {stacks + (size_t)running * STACK, 0, STACK - running % 64 * 192};  // spread over the cache
        makecontext(&context, fiber_main, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

__attribute__((noinline)) void run(unsigned thread) {
    running = thread;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    Fiber& fiber = fibers[thread];
    if (!_setjmp(scheduler)) _longjmp(fiber.state == FRESH ? fiber.start : fiber.resume, 1);
}

void wait(State state, int line) {
    Fiber& fiber = fibers[running];
    fiber.state = state;
    fiber.line = line;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void run_warp(unsigned first, unsigned lanes, bool backwards) {
    Fiber* warp = fibers + first;
    while (true) {
        for (unsigned i = 0; i < lanes; ++i) {
            const unsigned lane = backwards ? lanes - 1 - i : i;
            if (warp[lane].state <= READY) run(first + lane);
        }
        if (std::none_of(warp, warp + lanes, [](Fiber& fiber) { return fiber.state == EXCHANGING; })) return;
        Word* values = exchanged[first / 32];
        values[32] = 0;
        for (unsigned lane = 0; lane < 32; ++lane) {
            if (lane >= lanes || warp[lane].state != EXCHANGING || warp[lane].line != warp[0].line)
                fail("divergent warp exchange");
            values[lane] = warp[lane].value;
            values[32] |= (Word)(warp[lane].value != 0) << lane;
            warp[lane].state = READY;
        }
    }
}

void run_block(unsigned threads, bool backwards) {
    shared_arrays.clear();
    shared_used = 0;
    for (unsigned i = 0; i < threads; ++i) fibers[i].state = FRESH;
    const unsigned warps = (threads + 31) / 32;
    while (true) {
        for (unsigned i = 0; i < warps; ++i) {
            const unsigned first = 32 * (backwards ? warps - 1 - i : i);
            run_warp(first, min(32u, threads - first), backwards);
        }
        if (std::all_of(fibers, fibers + threads, [](Fiber& fiber) { return fiber.state == DONE; })) return;
        for (unsigned i = 0; i < threads; ++i) {
            if (fibers[i].state != AT_BARRIER || fibers[i].line != fibers[0].line) fail("divergent barrier");
            fibers[i].state = READY;
        }
    }
}

void check(Word address, Word size, Word alignment) {
    if (address - (Word)stacks < (Word)STACK * MAX_THREADS) return;
    if (address - (Word)shared_memory < MAX_SHARED) {
        if (address + size > (Word)shared_memory + shared_used) fail("shared access out of bounds");
    } else if (address >= (Word)&__ehdr_start && address < (Word)&_end) {
        return;
    } else {
        const Range* after = std::upper_bound(arrays, arrays_end, address, [](Word a, Range r) { return a < r.begin; });
        if (after == arrays || address + size > after[-1].end) fail("access out of bounds");
        ++accesses;
    }
    if (address % alignment) fail("misaligned access");
}

// CuPy compiles with -ftz=true. The processor's switch flushes denormal doubles too, which a GPU keeps.
struct FlushDenormals {
#ifdef __x86_64__
    const unsigned before = _mm_getcsr();
    FlushDenormals() { _mm_setcsr(before | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(before); }
#endif
};

// One of the two FP16 numbers in a register.
double fp16_at(unsigned word, unsigned index) {
    const unsigned bits = word >> 16 * index & 0xffff, exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY) : (fraction + 1024 * (exponent > 0)) * 0x1p-25 * (1u << max(exponent, 1u));
    return bits >> 15 ? -size : size;
}

// Adds four exact products to a sum, as coarsely as the filter's bound allows: all five terms are cut to the 24 bits of
// the largest, and the result is cut to float32.
double truncated_sum(double sum, const double* a, const double* b) {
    const double terms[] = {sum, a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]};
    double largest = 0, total = 0;
    for (double term : terms) largest = max(largest, fabs(term)), total += term;
    if (largest == 0 || !isfinite(total)) return total;
    const double unit = __longlong_as_double(__double_as_longlong(largest) >> 52 << 52) * 0x1p-23, inverse = 1 / unit;
    long long units = 0;
    for (double term : terms) units += (long long)(term * inverse);
    return __longlong_as_double(__double_as_longlong(units * unit) >> 29 << 29);
}

}  // namespace

double widened(float value) {
    const unsigned bits = __float_as_uint(value);
    return bits & 0x7f800000u ? value : ldexp(bits & 0x7fffffu, -149) * (bits >> 31 ? -1 : 1);
}

float narrowed(double value) {
    if (!(fabs(value) < 0x1p-126)) return (float)value;
    return __uint_as_float((unsigned)llrint(ldexp(fabs(value), 149)) | (signbit(value) ? 0x80000000u : 0));
}

void shim_barrier(int line) { wait(AT_BARRIER, line); }

const Word* shim_exchange(unsigned mask, Word value, int line) {
    if (mask != ~0u) fail("warp exchange without all lanes");
    fibers[running].value = value;
    wait(EXCHANGING, line);
    return exchanged[running / 32];
}

// mma.sync.aligned.m16n8k16 or m16n8k8, .row.col.f32.f16.f16.f32, with the fragments of the PTX manual.
void shim_mma(unsigned depth, float& d0, float& d1, float& d2, float& d3, uint4 a, unsigned b0, unsigned b1, int line) {
    static double rows_of_a[16][16], columns_of_b[8][16];  // no other warp runs between two exchanges
    const unsigned group = running % 32 / 4, member = running % 4, a_words[] = {a.x, a.y, a.z, a.w}, b_words[] = {b0, b1};
    for (unsigned i = 0; i < depth / 2; ++i) rows_of_a[group + i / 2 % 2 * 8][member * 2 + i % 2 + i / 4 * 8] = fp16_at(a_words[i / 2], i % 2);
    for (unsigned i = 0; i < depth / 4; ++i) columns_of_b[group][member * 2 + i % 2 + i / 2 * 8] = fp16_at(b_words[i / 2], i % 2);
    wait(EXCHANGING, line);
    float* d[] = {&d0, &d1, &d2, &d3};
    for (unsigned i = 0; i < 4; ++i)
        for (unsigned k = 0; k < depth; k += 4) *d[i] = truncated_sum(*d[i], rows_of_a[group + i / 2 * 8] + k, columns_of_b[member * 2 + i % 2] + k);
    wait(EXCHANGING, line);
}

void* shim_shared(int declaration, unsigned long bytes) {
    char*& array = shared_arrays[declaration];
    if (!array) {
        shared_used = (shared_used + 15) / 16 * 16;
        if (shared_used + bytes > MAX_SHARED) fail("more than 48 KiB of shared memory");
        array = (char*)memset(shared_memory + shared_used, POISON, bytes);
        shared_used += bytes;
    }
    return array;
}

extern "C" {

// `live` is sorted. Returns what went wrong, or null.
const char* shim_launch(void (*kernel)(void**), void** values, const unsigned* shape, const Range* live, int count,
                        bool backwards, unsigned seed) {
    if (!stacks) make_fibers();
    entry = kernel, arguments = values, arrays = live, arrays_end = live + count;
    gridDim = {shape[0], shape[1], shape[2]};
    blockDim = {shape[3], shape[4], shape[5]};
    static std::vector<unsigned> blocks;
    blocks.resize(gridDim.x * gridDim.y * gridDim.z);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), std::minstd_rand(seed));
    accesses = 0, shim_inexact = backwards ? 1 - 0x1p-24f : 1 + 0x1p-23f;
    [[maybe_unused]] const FlushDenormals flushing;
    if (_setjmp(abandon)) return fault;
    for (unsigned block : blocks) {
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
        run_block(blockDim.x * blockDim.y * blockDim.z, backwards);
    }
    return nullptr;
}

Word shim_accesses() { return accesses; }

#define HOOKS(size)                                                         \
    void __asan_load##size##_noabort(Word address) { check(address, size, size); } \
    void __asan_store##size##_noabort(Word address) { check(address, size, size); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __asan_loadN_noabort(Word address, Word size) { check(address, size, 1); }
void __asan_storeN_noabort(Word address, Word size) { check(address, size, 1); }
void __asan_handle_no_return() {}
void __ubsan_handle_out_of_bounds(void*, void*) { fail("array index out of bounds"); }
}
