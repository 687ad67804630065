// Adds a gradient, already times the scale of its sums, to a sum in fixed point. Integers add up alike in any order.
__device__ __forceinline__ void add_rounded(u32* sum, float scaled) { atomicAdd(sum, (u32)__float2int_rn(scaled)); }

