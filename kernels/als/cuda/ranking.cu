// Top-k by inner product: an epilogue on the distance tile, from which no score leaves the registers.
// Rows come longest first, in rounds of growing width. In a round, the tile marks the rows that may enter a query's list,
// with one bit each, and exact scores then decide. A query stops once no length can reach its list.
// In capitals, from the host: RUN, the panels for each block of the tile.

constexpr double UNDERFLOW = 1e-34;

struct Round {
    u32* marks;   // one row for each query, of `words`
    float* bars;  // a row is marked if minus its score is lower; minus infinity for a query that has stopped, and in the padding
    u64 left;     // a multiple of TILE
    u64 right;
    u32 words;
    u32 queries;
};

struct Lists {
    const float* queries;
    const double* query_scales;
    const double* query_lengths;
    const i64* seen_offsets;
    const u32* seen;
    const float* items;
    const double* item_scales;
    const i64* order;
    const double* lengths;  // in that order
    i64* heaps;             // of keys, the worst first
    double error;
    u64 count;
    u32 width;
    u32 size;
};

__device__ __forceinline__ float stopped() { return __uint_as_float(0xff800000u); }

// Threads: a block takes one panel of queries against up to RUN panels of rows.
// Bound by: the tile's multiply-adds.
extern "C" __global__ void __launch_bounds__(THREADS, 2) mark(Panels a, Panels b, Round round) {
    const u32 tiles = (round.queries + TILE - 1) / TILE, tile = blockIdx.x % tiles, first = blockIdx.x / tiles * RUN;
    const float4 some = ((const float4*)round.bars)[tile * (TILE / 4) + lane_id()];
    if (!__any_sync(ALL_LANES, fmaxf(fmaxf(some.x, some.y), fmaxf(some.z, some.w)) > stopped())) return;
    const u32 own = tile * TILE + a_owner() * OWNED, panels = min(round.words / (TILE / WARP) - first, RUN);
    sweep(a, tile, b, round.left / TILE + first, panels, 0.0f, [&](u64 panel, float (&sums)[OWNED][OWNED]) {
        float bars[OWNED];
        load_owned(round.bars, own, bars);
        unsigned char* marks = (unsigned char*)(round.marks + (u64)own * round.words) + (panel * TILE - round.left) / 8 + b_owner();
#pragma unroll
        for (u32 i = 0; i < OWNED; ++i) {
            u32 bits = 0;
#pragma unroll
            for (u32 j = 0; j < OWNED; ++j) bits |= (u32)(sums[i][j] < bars[i]) << j;
            marks[i * round.words * 4] = bits;
        }
    });
}

__device__ __forceinline__ bool has_seen(const Lists& lists, u64 query, u32 item) {
    i64 low = lists.seen_offsets[query], high = lists.seen_offsets[query + 1];
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (lists.seen[middle] == item) return true;
        if (lists.seen[middle] < item) low = middle + 1;
        else high = middle;
    }
    return false;
}

// Scores the marked rows exactly, and sets the bars of the next round.
// Threads: a warp takes one query. A lane looks one row up among the seen, all share a score, and lane 0 keeps the heap.
// Bound by: reading the marks, and one row for each.
extern "C" __global__ void __launch_bounds__(THREADS) choose(Lists lists, Round round) {
    const u64 query = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (query >= round.queries || round.bars[query] == stopped()) return;
    const float* x = lists.queries + query * lists.width;
    i64* heap = lists.heaps + query * lists.size;
    i64 worst = lane_id() ? 0 : heap[0];
    for (u32 first = 0; first < round.words; first += WARP) {
        const u32 marks = first + lane_id() < round.words ? round.marks[query * round.words + first + lane_id()] : 0;
        for (u32 words = __ballot_sync(ALL_LANES, marks); words; words &= words - 1) {
            const u32 word = __ffs(words) - 1;
            const u64 place = round.left + (first + word) * WARP + lane_id();
            const bool marked = (__shfl_sync(ALL_LANES, marks, word) >> lane_id() & 1) && place < round.right;
            const u32 own = marked ? (u32)lists.order[place] : 0;
            for (u32 lanes = __ballot_sync(ALL_LANES, marked && !has_seen(lists, query, own)); lanes; lanes &= lanes - 1) {
                const u32 item = __shfl_sync(ALL_LANES, own, __ffs(lanes) - 1);
                const float* y = lists.items + (u64)item * lists.width;
                double dot = 0;
                for (u32 k = lane_id(); k < lists.width; k += WARP) dot += widened(x[k]) * widened(y[k]);
                const float score = narrowed(warp_sum(dot) * (lists.query_scales[query] * lists.item_scales[item]));
                const i64 key = key_of(score, item);
                if (lane_id() == 0 && key > worst) worst = sink(heap, lists.size, key);
            }
        }
    }
    __syncwarp();
    if (lane_id() || round.right == lists.count) return;
    const double reach = lists.query_lengths[query] * lists.lengths[round.right];
    const double bar = reach * lists.error + UNDERFLOW - __uint_as_float(flipped((u32)(worst >> 32)));
    round.bars[query] = bar + reach < 0 ? stopped() : (float)bar;
}
