// A stable sort of a sparse matrix's entries by row: a radix sort from the lowest digit up (Satish, Harris and Garland,
// IPDPS 2009). A pass counts each tile's entries by digit, turns the counts into cursors, and scatters the entries.
// In capitals, from the host: THREADS; TILE, the consecutive entries that one warp takes; and MAX_DIGITS.
// There are fewer than 2^32 entries.

constexpr u32 WARPS = THREADS / WARP;

struct Entries {
    u32* rows;
    u32* columns;
    void* values;
    u32 value_bytes;  // 4 or 8, or 0 if there are no values
    u32 size;
};

// One pass, which sorts by the digit `row >> shift & (digits - 1)`.
struct Pass {
    u32* counts;  // for each digit, a number for each tile
    u32* totals;  // for each digit
    u32 tiles;
    u32 digits;   // a power of two
    u32 shift;
};

__device__ __forceinline__ u64 thread_id() { return (u64)blockIdx.x * THREADS + threadIdx.x; }

__device__ __forceinline__ u32 digit_of(u32 row, Pass pass) { return row >> pass.shift & (pass.digits - 1); }

// Returns how many of `size` ascending numbers are less than `bound`.
template <class Number> __device__ __forceinline__ u32 count_below(const Number* numbers, u32 size, Number bound) {
    u32 low = 0, high = size;
    while (low < high) {
        const u32 middle = low + (high - low) / 2;
        if (numbers[middle] < bound) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Counts each tile's entries by digit.
// Threads: a warp takes a tile, and has its own counters in shared memory.
// Bound by: reading the rows.
extern "C" __global__ void __launch_bounds__(THREADS) count_digits(Entries entries, Pass pass) {
    __shared__ u32 counters[WARPS][MAX_DIGITS];
    const u64 tile = thread_id() / WARP, end = min((tile + 1) * TILE, (u64)entries.size);
    if (tile >= pass.tiles) return;
    u32* counts = counters[threadIdx.x / WARP];
    for (u32 digit = lane_id(); digit < pass.digits; digit += WARP) counts[digit] = 0;
    __syncwarp();
    for (u64 entry = tile * TILE + lane_id(); entry < end; entry += WARP) atomicAdd(counts + digit_of(entries.rows[entry], pass), 1u);
    __syncwarp();
    for (u32 digit = lane_id(); digit < pass.digits; digit += WARP) pass.counts[(u64)digit * pass.tiles + tile] = counts[digit];
}

// Writes the sum of the earlier counts for each of `size`, and returns the sum of all. `before` may be `counts`.
// All lanes of a warp must reach it.
__device__ __forceinline__ u32 warp_scan(const u32* counts, u32 size, u32* before) {
    u32 total = 0;
    for (u32 first = 0; first < size; first += WARP) {
        const u32 index = first + lane_id();
        const u32 count = index < size ? counts[index] : 0;
        const u32 through = total + warp_prefix(count);
        if (index < size) before[index] = through - count;
        total = __shfl_sync(ALL_LANES, through, WARP - 1);
    }
    return total;
}

// Replaces each count by the number of entries with that digit in earlier tiles, and writes each digit's total.
// Threads: a warp takes a digit.
// Bound by: the latency of one load for each 32 tiles.
extern "C" __global__ void __launch_bounds__(THREADS) scan_digits(Pass pass) {
    const u64 digit = thread_id() / WARP;
    if (digit >= pass.digits) return;
    u32* counts = pass.counts + digit * pass.tiles;
    const u32 total = warp_scan(counts, pass.tiles, counts);
    if (lane_id() == 0) pass.totals[digit] = total;
}

// Moves each entry behind those with a lower digit, and behind the earlier ones with its own.
// Threads: a warp takes a tile, 32 entries at a time. Lanes find their peers, which have the same digit, by ballots.
// Invariant: cursors[digit] is the index in `out` of the tile's next entry with that digit.
// Bound by: scattered writes, in runs of about TILE / digits entries.
extern "C" __global__ void __launch_bounds__(THREADS) scatter_digits(Entries entries, Pass pass, Entries out) {
    __shared__ u32 all_cursors[WARPS][MAX_DIGITS];
    const u64 tile = thread_id() / WARP, end = min((tile + 1) * TILE, (u64)entries.size);
    if (tile >= pass.tiles) return;
    u32* cursors = all_cursors[threadIdx.x / WARP];
    warp_scan(pass.totals, pass.digits, cursors);
    for (u32 digit = lane_id(); digit < pass.digits; digit += WARP) cursors[digit] += pass.counts[(u64)digit * pass.tiles + tile];
    for (u64 first = tile * TILE; first < end; first += WARP) {
        const u64 entry = first + lane_id();
        const bool exists = entry < end;
        const u32 row = exists ? entries.rows[entry] : 0, digit = digit_of(row, pass);
        u32 peers = __ballot_sync(ALL_LANES, exists);
        for (u32 bit = 1; bit < pass.digits; bit *= 2) {
            const u32 have_bit = __ballot_sync(ALL_LANES, digit & bit);
            peers &= digit & bit ? have_bit : ~have_bit;
        }
        const u32 earlier_peers = __popc(peers & ((1u << lane_id()) - 1));
        __syncwarp();
        const u32 index = cursors[digit] + earlier_peers;
        __syncwarp();
        if (exists) {
            if (earlier_peers == 0) cursors[digit] += __popc(peers);
            out.rows[index] = row;
            out.columns[index] = entries.columns[entry];
            if (entries.value_bytes == 4) ((u32*)out.values)[index] = ((const u32*)entries.values)[entry];
            if (entries.value_bytes == 8) ((u64*)out.values)[index] = ((const u64*)entries.values)[entry];
        }
    }
}

// Lists the entries of `n` compressed rows in their order, with row and column exchanged. The values have 4 bytes.
// Threads: one for each entry, which bisects the offsets. Neighbouring lanes read the same ones.
// Bound by: 20 bytes for each entry.
extern "C" __global__ void __launch_bounds__(THREADS)
list_transposed(const i64* offsets, u32 n, const u32* columns, const void* values, Entries out) {
    const u64 entry = thread_id();
    if (entry >= out.size) return;
    out.rows[entry] = columns[entry];
    out.columns[entry] = count_below(offsets + 1, n, (i64)entry + 1);
    ((u32*)out.values)[entry] = ((const u32*)values)[entry];
}

// Sets `found` if sorted entries have a pair of row and column twice.
// Threads: one for each entry.
// Bound by: 8 bytes for each entry.
extern "C" __global__ void __launch_bounds__(THREADS) find_repeats(Entries entries, u32* found) {
    const u64 entry = thread_id();
    if (entry + 1 >= entries.size) return;
    if (entries.rows[entry] == entries.rows[entry + 1] && entries.columns[entry] == entries.columns[entry + 1]) *found = 1;
}

// Adds up the float64 values of each of `n` rows, of sorted entries. Where there are no values, each counts 1.
// Threads: one for each row, which adds in the order of the entries, and so gets the CPU's bits.
// Bound by: the longest row.
extern "C" __global__ void __launch_bounds__(THREADS) sum_rows(Entries entries, u32 n, double* sums) {
    if (thread_id() >= n) return;
    const u32 row = (u32)thread_id();
    const u32 begin = count_below(entries.rows, entries.size, row), end = count_below(entries.rows, entries.size, row + 1);
    double sum = 0;
    if (entries.value_bytes) {
#pragma unroll 8
        for (u64 entry = begin; entry < end; ++entry) sum += ((const double*)entries.values)[entry];
    } else {
        sum = end - begin;
    }
    sums[row] = sum;
}
