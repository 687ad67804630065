// Finds each query's top k items by inner product: an epilogue on the distance tile, from which no score leaves the registers.
//
// Items come by falling norm, in rounds of growing width. In a round, `mark` scores them by the tile, and sets one bit for each
// item that may enter a query's top k. Then `choose` scores the marked items in float64, and updates the query's heap.
// A query stops once no later item's norm can reach its top k.
// In capitals, from the host: PANELS_PER_BLOCK, the panels of items that one block of `mark` takes.

constexpr double UNDERFLOW = FP16 ? 1e-24 : 1e-34;  // the most that the tile's inner product can lose to underflow

// The items from position `begin` up to `end` of the order by norm.
struct Round {
    u32* marks;         // one row of `words` for each query
    float* thresholds;  // an item is marked if minus its score is lower; stopped() for a query that has stopped, and in the padding
    u64 begin;          // a multiple of TILE
    u64 end;
    u32 words;
    u32 queries;
};

// What stays the same in all rounds of a batch of queries.
struct Ranking {
    const float* queries;
    const double* query_scales;
    const double* query_norms;
    const i64* seen_offsets;
    const u32* seen;
    const float* items;
    const double* item_scales;
    const i64* order;          // the candidates by falling norm
    const double* item_norms;  // in that order
    i64* heaps;                // `size` keys for each query, the worst first
    double error;              // of the tile's score, for two rows of norm 1
    u64 count;                 // of candidates
    u32 width;
    u32 size;
};

// Minus infinity: the threshold that marks nothing.
__device__ __forceinline__ float stopped() { return __uint_as_float(0xff800000u); }

// Sets the bit of each pair of a query (in `a`) and an item (in `b`) whose filtered score beats the query's threshold.
// Threads: a block takes one panel of queries against up to PANELS_PER_BLOCK panels of items.
// Bound by: the tile's multiply-adds.
extern "C" __global__ void __launch_bounds__(THREADS, 2) mark(Panels a, Panels b, Round round) {
    const u32 tiles = (round.queries + TILE - 1) / TILE;
    const u32 tile = blockIdx.x % tiles;
    const u32 first = blockIdx.x / tiles * PANELS_PER_BLOCK;
    const float4 four = ((const float4*)round.thresholds)[tile * (TILE / 4) + lane_id()];
    if (!__any_sync(ALL_LANES, fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)) > stopped())) return;  // all have stopped
    const u32 own = tile * TILE + a_owner() * OWNED;
    const u32 panels = min(round.words / (TILE / WARP) - first, PANELS_PER_BLOCK);
    tile_product(a, tile, b, round.begin / TILE + first, panels, 0.0f, [&](u64 panel, float (&sums)[OWNED][OWNED]) {
        float thresholds[OWNED];
        load_owned(round.thresholds, own, thresholds);
        unsigned char* marks = (unsigned char*)(round.marks + (u64)own * round.words) + (panel * TILE - round.begin) / 8 + b_owner();
#pragma unroll
        for (u32 i = 0; i < OWNED; ++i) {
            u32 bits = 0;
#pragma unroll
            for (u32 j = 0; j < OWNED; ++j) bits |= (u32)(sums[i][j] < thresholds[i]) << j;
            marks[i * round.words * 4] = bits;
        }
    });
}

// Bisects the query's seen items.
__device__ __forceinline__ bool has_seen(const Ranking& ranking, u64 query, u32 item) {
    i64 low = ranking.seen_offsets[query], high = ranking.seen_offsets[query + 1];
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (ranking.seen[middle] == item) return true;
        if (ranking.seen[middle] < item) low = middle + 1;
        else high = middle;
    }
    return false;
}

// Scores the marked items exactly, updates the heaps, and sets the thresholds of the next round.
// Threads: a warp takes one query. Each lane checks whether one marked item was seen; then all lanes compute each score
// together, and lane 0 keeps the heap.
// Invariant: only lane 0 knows `worst`, the heap's first key.
// Bound by: reading the marks, and one row of factors for each marked item.
extern "C" __global__ void __launch_bounds__(THREADS) choose(Ranking ranking, Round round) {
    const u64 query = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (query >= round.queries || round.thresholds[query] == stopped()) return;
    const float* x = ranking.queries + query * ranking.width;
    i64* heap = ranking.heaps + query * ranking.size;
    i64 worst = lane_id() ? 0 : heap[0];
    for (u32 first = 0; first < round.words; first += WARP) {
        const u32 marks = first + lane_id() < round.words ? round.marks[query * round.words + first + lane_id()] : 0;
        for (u32 words = __ballot_sync(ALL_LANES, marks); words; words &= words - 1) {
            const u32 word = __ffs(words) - 1;
            const u64 position = round.begin + (first + word) * WARP + lane_id();
            const bool marked = (__shfl_sync(ALL_LANES, marks, word) >> lane_id() & 1) && position < round.end;
            const u32 own = marked ? (u32)ranking.order[position] : 0;
            for (u32 lanes = __ballot_sync(ALL_LANES, marked && !has_seen(ranking, query, own)); lanes; lanes &= lanes - 1) {
                const u32 item = __shfl_sync(ALL_LANES, own, __ffs(lanes) - 1);
                const float* y = ranking.items + (u64)item * ranking.width;
                double dot = 0;
                for (u32 k = lane_id(); k < ranking.width; k += WARP) dot += widened(x[k]) * widened(y[k]);
                const float score = narrowed(warp_sum(dot) * (ranking.query_scales[query] * ranking.item_scales[item]));
                const i64 key = key_of(score, item);
                if (lane_id() == 0 && key > worst) worst = sink(heap, ranking.size, key);
            }
        }
    }
    __syncwarp();
    if (lane_id() || round.end == ranking.count) return;
    const double best_possible = ranking.query_norms[query] * ranking.item_norms[round.end];
    const double threshold = best_possible * ranking.error + UNDERFLOW - __uint_as_float(flipped((u32)(worst >> 32)));
    round.thresholds[query] = threshold + best_possible < 0 ? stopped() : (float)threshold;
}
