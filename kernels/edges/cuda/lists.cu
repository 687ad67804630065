// Kernels that read neighbour lists: triangles, best matches and random walks.
// In capitals, from the host: THREADS; TEAM, the lanes for an entry; and ENDED, which stands for a walk's vertex.

struct CSRBlock {
    const i64* offsets;
    const u32* columns;
    const double* values;
    u32 first;  // the vertex of row 0
    u32 size;
    u32 weighted;
};

// What match_rows works with. Candidates are indexed from `first`.
struct Matching {
    const double* scales;    // of the queries
    const double* sizes;     // of the candidates, for Jaccard's measure
    const double* candidate_scales;
    const u32* table_sizes;  // the slots of each query's hash table, or 0 if each candidate has its own slot
    u64* sums;               // `slots` for each block, 0 between queries
    u32* tags;               // likewise, for hash tables: 1 more than the index of the slot's candidate
    i64* keys;               // `slots` for each block, to be written over
    i64* heaps;              // `k` keys for each query, the worst first
    u64* next_row;           // the next query that no block has taken
    double shrinkage;        // this and the next two are the contract's `Overlap`
    u32 min_overlap;
    u32 overlap_bits;
    u32 first;
    u32 n_candidates;
    u32 slots;
    u32 k;
    u32 jaccard;
    u32 has_candidate_scales;
};

// As in the contract.
struct Walks {
    const u32* users;
    const i64* bounds;
    u32* at;
    u16* steps;
    u32* visits;
    u64 seed;
    u64 n_visits;  // of each user
    u32 n_walks;   // of each user
};

// Returns how many of `size` ascending numbers are at most `value`.
template <class Number> __device__ __forceinline__ i64 upper_bound(const Number* ascending, i64 size, Number value) {
    i64 low = 0;
    while (size) {
        const i64 half = size / 2;
        if (ascending[low + half] <= value) {
            low += half + 1;
            size -= half + 1;
        } else {
            size = half;
        }
    }
    return low;
}

// Counts the triangles on the entries from `begin` up to `end`: an entry u, v closes one with each w in both rows.
// Threads: a team takes one entry. Its lanes stride over the shorter row, and bisect the longer.
// Bound by: the latency of those bisections, which L1 serves for neighbouring teams.
extern "C" __global__ void __launch_bounds__(THREADS) count_triangles(CSRBlock rows, i64 begin, i64 end, CSRBlock pivots, u64* counts) {
    const i64 entry = begin + (i64)(((u64)blockIdx.x * THREADS + threadIdx.x) / TEAM);
    const u32 lane = threadIdx.x % TEAM;
    const u32 v = entry < end ? rows.columns[entry] : 0;
    const u32 pivot = v - pivots.first;  // a vertex below the pivots wraps around to above them
    u32 row = 0, found = 0;
    if (entry < end && pivot < pivots.size) {
        row = (u32)upper_bound(rows.offsets + 1, rows.size, entry);
        const u32* own = rows.columns + rows.offsets[row];
        const u32* other = pivots.columns + pivots.offsets[pivot];
        const i64 own_size = rows.offsets[row + 1] - rows.offsets[row];
        const i64 other_size = pivots.offsets[pivot + 1] - pivots.offsets[pivot];
        const u32* shorter = own_size < other_size ? own : other;
        const u32* longer = own_size < other_size ? other : own;
        for (i64 i = lane; i < min(own_size, other_size); i += TEAM) {
            const u32 w = shorter[i];
            const i64 index = upper_bound(longer, max(own_size, other_size), w);
            if (index && longer[index - 1] == w) {
                atomicAdd(counts + w, 1ull);
                ++found;
            }
        }
    }
    for (u32 step = 1; step < TEAM; step *= 2) found += __shfl_xor_sync(ALL_LANES, found, step);
    if (lane == 0 && found) {
        atomicAdd(counts + v, (u64)found);
        atomicAdd(counts + rows.first + row, (u64)found);
    }
}

// Calls `visit(entry, match)` for each match of a row. A warp takes an entry, and its lanes stride over that list.
template <class Visit> __device__ __forceinline__ void for_matches(const CSRBlock& rows, u64 row, const CSRBlock& pivots, Visit visit) {
    for (i64 entry = rows.offsets[row] + threadIdx.x / WARP; entry < rows.offsets[row + 1]; entry += THREADS / WARP) {
        const u32 list = rows.columns[entry];
        for (i64 match = pivots.offsets[list] + lane_id(); match < pivots.offsets[list + 1]; match += WARP) visit(entry, match);
    }
}

// Returns the slot of a candidate's sum: its index or, in a hash table, the slot that linear probing finds. A table is
// less than half full. Without `insert`, a candidate that is not in it gets an empty slot.
__device__ __forceinline__ u32 slot_of(u32* tags, u32 table_size, u32 index, bool insert) {
    if (!table_size) return index;
    for (u32 slot = (u32)((u64)(index * 0x9E3779B1u) * table_size >> 32);; slot = slot + 1 < table_size ? slot + 1 : 0) {
        const u32 tag = insert ? atomicCAS(tags + slot, 0u, index + 1) : tags[slot];
        if (tag == 0 || tag == index + 1) return slot;
    }
}

// Returns the score of a candidate whose matches sum to `total`, for a query of `size` entries; or 0 if it has none.
// No product is added to anything, so nothing can be fused, and the bits are the CPU's.
__device__ __forceinline__ double match_score(const Matching& m, i64 total, u32 index, double size, double scale) {
    double above = (double)(total >> m.overlap_bits), below = 1;
    if (m.jaccard) below = size + m.sizes[index] - above;
    else above *= m.has_candidate_scales ? scale * m.candidate_scales[index] : scale;
    if (m.overlap_bits) {
        const i64 count = total & ((1ll << m.overlap_bits) - 1);
        above *= count >= m.min_overlap ? (double)count : 0.0;
        below *= (double)count + m.shrinkage;
    }
    return above > 0 ? above / below : 0.0;
}

// Offers each query's candidates to its heap. Sums are integers, and a heap's content does not depend on the order of offers.
// Threads: a block takes the next query. All add its matches, zero the excluded, and turn the sums into keys;
// one warp fills the heap.
// Bound by: two atomics in L2 for each match, and with hash tables a third.
extern "C" __global__ void __launch_bounds__(THREADS, 1) match_rows(CSRBlock rows, u64 end, CSRBlock excluded, CSRBlock pivots, Matching m) {
    __shared__ u64 taken;
    __shared__ u32 count;
    u64* sums = m.sums + (u64)blockIdx.x * m.slots;
    u32* tags = m.tags + (u64)blockIdx.x * m.slots;
    i64* keys = m.keys + (u64)blockIdx.x * m.slots;
    while (true) {
        if (threadIdx.x == 0) {
            taken = atomicAdd(m.next_row, 1ull);
            count = 0;
        }
        __syncthreads();
        const u64 row = taken;
        if (row >= end) return;
        i64* heap = m.heaps + row * m.k;
        i64 worst = heap[0];
        const u32 table_size = m.table_sizes[row];
        for_matches(rows, row, pivots, [&](i64 entry, i64 match) {
            const double product = (rows.weighted ? rows.values[entry] : 1.0) * (pivots.weighted ? pivots.values[match] : 1.0);
            const u64 term = ((u64)__double2ll_rn(product) << m.overlap_bits) + (m.overlap_bits > 0);
            atomicAdd(sums + slot_of(tags, table_size, pivots.columns[match] - m.first, true), term);
        });
        __syncthreads();
        for (i64 entry = excluded.offsets[row] + threadIdx.x; entry < excluded.offsets[row + 1]; entry += THREADS) {
            const u32 index = excluded.columns[entry] - m.first;
            if (index < m.n_candidates) atomicExch(sums + slot_of(tags, table_size, index, false), 0ull);
        }
        __syncthreads();
        const double size = (double)(rows.offsets[row + 1] - rows.offsets[row]);
        const double scale = m.scales[row];
        for_matches(rows, row, pivots, [&](i64, i64 match) {
            const u32 index = pivots.columns[match] - m.first;
            const i64 total = (i64)atomicExch(sums + slot_of(tags, table_size, index, false), 0ull);
            const double score = total > 0 ? match_score(m, total, index, size, scale) : 0.0;
            if (score <= 0) return;
            const i64 key = key_of((float)score, m.first + index);
            if (key > worst) keys[atomicAdd(&count, 1u)] = key;
        });
        __syncthreads();
        for (u32 slot = threadIdx.x; slot < table_size; slot += THREADS) tags[slot] = 0;
        if (threadIdx.x < WARP) {
            for (u32 start = 0; start < count; start += WARP) {
                worst = warp_offer(heap, m.k, start + lane_id() < count ? keys[start + lane_id()] : worst, worst);
            }
        }
        __syncthreads();
    }
}

// Moves each walk for as long as its vertex has one of `rows`.
// Threads: one for each walk. Neighbouring walks are about as long, and write neighbouring visits.
// Bound by: the latency of two gathers for each step.
extern "C" __global__ void __launch_bounds__(THREADS) advance_walks(Walks walks, u64 size, CSRBlock rows) {
    const u64 id = (u64)blockIdx.x * THREADS + threadIdx.x;
    const u64 user = id / walks.n_walks, walk = id % walks.n_walks;
    if (id >= size || walks.at[id] - rows.first >= rows.size) return;
    const u64 stream = mix(walks.seed + walks.users[user]);
    u32 at = walks.at[id];
    u32 taken = walks.steps[id];
    while (at - rows.first < rows.size) {
        const i64 first = rows.offsets[at - rows.first];
        const i64 length = rows.offsets[at - rows.first + 1] - first;
        const double total = rows.weighted && length ? rows.values[first + length - 1] : (double)length;
        at = ENDED;
        if (total == 0) break;
        const u64 visit = walks.bounds[taken] + walk;
        const double drawn = uniform(stream, visit) * total;
        const i64 choice = rows.weighted ? upper_bound(rows.values + first, length - 1, drawn) : (i64)drawn;
        const u32 vertex = rows.columns[first + choice];
        walks.visits[user * walks.n_visits + visit] = vertex;
        ++taken;
        if ((i64)walk < walks.bounds[taken + 1] - walks.bounds[taken]) at = vertex;
    }
    walks.at[id] = at;
    walks.steps[id] = (u16)taken;
}
