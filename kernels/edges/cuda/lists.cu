// Rows of neighbours against each other: triangles, best matches and random walks.
// In capitals, from the host: THREADS; TEAM, the lanes for an entry; and ENDED, in place of a walk's vertex.

struct CSRBlock {
    const i64* offsets;
    const u32* columns;
    const double* values;
    u32 first;  // the vertex of row 0
    u32 size;
    u32 weighted;
};

struct Matching {
    const double* scales;
    const double* sizes;  // of the candidates, for Jaccard's measure
    const u32* tables;    // the slots of each row's hash table, or 0 if each candidate has its own slot
    u64* sums;            // `slots` for each block, 0 between rows
    u32* names;           // likewise, for hash tables: 1 more than the place of the slot's candidate
    i64* keys;            // likewise, to be written over
    i64* heaps;
    u64* next_row;
    u32 first;  // candidate
    u32 width;
    u32 slots;
    u32 places;  // in a heap
    u32 jaccard;
};

struct Walks {
    const u32* users;
    const i64* bounds;
    u32* at;
    u16* steps;
    u32* visits;
    u64 seed;
    u64 each;  // visits of a user
    u32 count;  // walks of a user
};

// The number of the first `size` values that are at most `mark`.
template <class Number> __device__ __forceinline__ i64 rank_among(const Number* ascending, i64 size, Number mark) {
    i64 low = 0;
    while (size) {
        const i64 half = size / 2;
        if (ascending[low + half] <= mark) low += half + 1, size -= half + 1;
        else size = half;
    }
    return low;
}

// Counts the triangles on the entries from `begin` up to `end`: an entry u, v closes one with each w in both rows.
// Threads: a team takes one entry. Its lanes stride over the shorter row, and bisect the longer.
// Bound by: the latency of those bisections, which L1 serves for neighbouring teams.
extern "C" __global__ void __launch_bounds__(THREADS) close_triangles(CSRBlock lists, i64 begin, i64 end, CSRBlock pivots, u64* counts) {
    const i64 entry = begin + (i64)(((u64)blockIdx.x * THREADS + threadIdx.x) / TEAM);
    const u32 lane = threadIdx.x % TEAM, v = entry < end ? lists.columns[entry] : 0, pivot = v - pivots.first;
    u32 row = 0, found = 0;
    if (entry < end && pivot < pivots.size) {
        row = (u32)rank_among(lists.offsets + 1, lists.size, entry);
        const u32 *own = lists.columns + lists.offsets[row], *other = pivots.columns + pivots.offsets[pivot];
        const i64 own_size = lists.offsets[row + 1] - lists.offsets[row], other_size = pivots.offsets[pivot + 1] - pivots.offsets[pivot];
        const u32 *shorter = own_size < other_size ? own : other, *longer = own_size < other_size ? other : own;
        for (i64 i = lane; i < min(own_size, other_size); i += TEAM) {
            const u32 w = shorter[i];
            const i64 place = rank_among(longer, max(own_size, other_size), w);
            if (place && longer[place - 1] == w) atomicAdd(counts + w, 1ull), ++found;
        }
    }
    for (u32 step = 1; step < TEAM; step *= 2) found += __shfl_xor_sync(ALL_LANES, found, step);
    if (lane == 0 && found) atomicAdd(counts + v, (u64)found), atomicAdd(counts + lists.first + row, (u64)found);
}

// Calls `visit(entry, match)` for each match of a row. A warp takes an entry, and its lanes stride over that list.
template <class Visit> __device__ __forceinline__ void for_matches(const CSRBlock& rows, u64 row, const CSRBlock& pivots, Visit visit) {
    for (i64 entry = rows.offsets[row] + threadIdx.x / WARP; entry < rows.offsets[row + 1]; entry += THREADS / WARP) {
        const u32 list = rows.columns[entry];
        for (i64 match = pivots.offsets[list] + lane_id(); match < pivots.offsets[list + 1]; match += WARP) visit(entry, match);
    }
}

// The slot of a candidate's sum. A hash table is less than half full. Unless `claiming`, a candidate that is not in it
// gets an empty slot.
__device__ __forceinline__ u32 slot_of(u32* names, u32 table, u32 place, bool claiming) {
    if (!table) return place;
    for (u32 slot = (u32)((u64)(place * 0x9E3779B1u) * table >> 32);; slot = slot + 1 < table ? slot + 1 : 0) {
        const u32 name = claiming ? atomicCAS(names + slot, 0u, place + 1) : names[slot];
        if (name == 0 || name == place + 1) return slot;
    }
}

// Offers each row's candidates to its heap. Sums are integers, and a heap's content does not depend on the order of offers.
// Threads: a block takes the next row. All add its matches, then take the sums back as keys; one warp fills the heap.
// Bound by: two atomics in L2 for each match, and with hash tables a third.
extern "C" __global__ void __launch_bounds__(THREADS) match_rows(CSRBlock rows, u64 end, CSRBlock barred, CSRBlock pivots, Matching m) {
    __shared__ u64 taken;
    __shared__ u32 count;
    u64* sums = m.sums + (u64)blockIdx.x * m.slots;
    u32* names = m.names + (u64)blockIdx.x * m.slots;
    i64* keys = m.keys + (u64)blockIdx.x * m.slots;
    while (true) {
        if (threadIdx.x == 0) taken = atomicAdd(m.next_row, 1ull), count = 0;
        __syncthreads();
        const u64 row = taken;
        if (row >= end) return;
        i64* heap = m.heaps + row * m.places;
        i64 worst = heap[0];
        const u32 table = m.tables[row];
        for_matches(rows, row, pivots, [&](i64 entry, i64 match) {
            const u64 term = pivots.weighted ? (u64)__double2ll_rn(rows.values[entry] * pivots.values[match]) : 1;
            atomicAdd(sums + slot_of(names, table, pivots.columns[match] - m.first, true), term);
        });
        __syncthreads();
        for (i64 entry = barred.offsets[row] + threadIdx.x; entry < barred.offsets[row + 1]; entry += THREADS) {
            const u32 place = barred.columns[entry] - m.first;
            if (place < m.width) atomicExch(sums + slot_of(names, table, place, false), 0ull);
        }
        __syncthreads();
        const double size = (double)(rows.offsets[row + 1] - rows.offsets[row]), scale = m.scales[row];
        for_matches(rows, row, pivots, [&](i64, i64 match) {
            const u32 place = pivots.columns[match] - m.first;
            const double total = (double)(i64)atomicExch(sums + slot_of(names, table, place, false), 0ull);
            if (total <= 0) return;
            const i64 key = key_of((float)(m.jaccard ? total / (size + m.sizes[place] - total) : total * scale), m.first + place);
            if (key > worst) keys[atomicAdd(&count, 1u)] = key;
        });
        __syncthreads();
        for (u32 slot = threadIdx.x; slot < table; slot += THREADS) names[slot] = 0;
        if (threadIdx.x < WARP) {
            for (u32 left = 0; left < count; left += WARP) {
                const i64 own = left + lane_id() < count ? keys[left + lane_id()] : worst;
                for (u32 lanes = __ballot_sync(ALL_LANES, own > worst); lanes; lanes &= lanes - 1) {
                    const i64 key = __shfl_sync(ALL_LANES, own, __ffs(lanes) - 1);
                    if (lane_id() == 0 && key > worst) worst = sink(heap, m.places, key);
                }
                worst = __shfl_sync(ALL_LANES, worst, 0);
            }
        }
        __syncthreads();
    }
}

__device__ __forceinline__ u64 mixed(u64 word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ull;
    word = (word ^ word >> 27) * 0x94D049BB133111EBull;
    return word ^ word >> 31;
}

// Moves each walk for as long as its vertex has a row.
// Threads: one for each walk. Neighbouring walks are about as long, and write neighbouring visits.
// Bound by: the latency of two gathers for each step.
extern "C" __global__ void __launch_bounds__(THREADS) advance(Walks walks, u64 size, CSRBlock lists) {
    const u64 id = (u64)blockIdx.x * THREADS + threadIdx.x, user = id / walks.count, walk = id % walks.count;
    if (id >= size || walks.at[id] - lists.first >= lists.size) return;
    const u64 stream = mixed(walks.seed + walks.users[user]);
    u32 at = walks.at[id], taken = walks.steps[id];
    while (at - lists.first < lists.size) {
        const i64 first = lists.offsets[at - lists.first], length = lists.offsets[at - lists.first + 1] - first;
        const double total = lists.weighted && length ? lists.values[first + length - 1] : (double)length;
        at = ENDED;
        if (total == 0) break;
        const u64 place = walks.bounds[taken] + walk;
        const double mark = (double)(mixed(stream + place * 0x9E3779B97F4A7C15ull) >> 11) * 0x1p-53 * total;
        const u32 vertex = lists.columns[first + (lists.weighted ? rank_among(lists.values + first, length - 1, mark) : (i64)mark)];
        walks.visits[user * walks.each + place] = vertex;
        ++taken;
        if ((i64)walk < walks.bounds[taken + 1] - walks.bounds[taken]) at = vertex;
    }
    walks.at[id] = at, walks.steps[id] = (u16)taken;
}
