// Blocks of filtered distances, for kernels that then reduce each row. In capitals, from the host: PANELS_PER_BLOCK.

// Filtered distances from `rows` rows of a to the rows of b from `left` up to `right`.
struct Block {
    float* values;
    u64 rows;
    u64 left;
    u64 right;
    u64 stride;  // a multiple of TILE, as `left` is; 0 if the filter did not run
};

// Fills a Block with filtered distances.
// Threads: a block takes one panel of a against up to PANELS_PER_BLOCK panels of b.
// Bound by: the tile's multiply-adds from about 50 columns up, and else by one store for each pair.
extern "C" __global__ void __launch_bounds__(THREADS, METRIC == HAVERSINE ? 1 : 2) filter_block(Panels a, Panels b, float error_bias, Block out) {
    const u32 tiles = (u32)((out.rows + TILE - 1) / TILE);
    const u32 tile = blockIdx.x % tiles, first = blockIdx.x / tiles * PANELS_PER_BLOCK;
    const u64 own = (u64)tile * TILE + a_owner() * OWNED;
    const u32 panels = min((u32)(out.stride / TILE) - first, PANELS_PER_BLOCK);
    tile_product(a, tile, b, out.left / TILE + first, panels, error_bias, [&](u64 panel, float (&sums)[OWNED][OWNED]) {
        float norms[OWNED] = {};
        if (ON_BITS) load_owned(b.norms, panel * TILE + b_owner() * OWNED, norms);
        float4* to = (float4*)(out.values + own * out.stride + panel * TILE - out.left + b_owner() * OWNED);
#pragma unroll
        for (u32 i = 0; i < OWNED; ++i, to += out.stride / 4) {
            const float norm = ON_BITS ? __ldg(a.norms + own + i) : 0;
            auto at = [&](u32 j) { return filtered(sums[i][j], norm + norms[j]); };
            to[0] = float4{at(0), at(1), at(2), at(3)};
            to[1] = float4{at(4), at(5), at(6), at(7)};
        }
    });
}
