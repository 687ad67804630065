// What a .cu file needs in order to build as plain C++. runtime.cpp implements it.
#pragma once

#include <math.h>

#include <utility>

struct Dim3 { unsigned x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

// prelude.cuh has these in PTX.
double widened(float value);
float narrowed(double value);

// metrics.cuh has these in PTX.
void shim_mma(unsigned depth, float& d0, float& d1, float& d2, float& d3, uint4 a, unsigned b0, unsigned b1, int line);
#define mma_m16n8k16(d0, d1, d2, d3, a0, a1, a2, a3, b0, b1) shim_mma(16, d0, d1, d2, d3, uint4{a0, a1, a2, a3}, b0, b1, __LINE__)
#define mma_m16n8k8(d0, d1, d2, d3, a0, a1, b0) shim_mma(8, d0, d1, d2, d3, uint4{a0, a1, 0, 0}, b0, 0, __LINE__)

void shim_barrier(int line);
const unsigned long long* shim_exchange(unsigned mask, unsigned long long value, int line);
void* shim_shared(int declaration, unsigned long bytes);

#define SHIM_TRUSTED __attribute__((no_sanitize("kernel-address", "bounds")))

template <class T> SHIM_TRUSTED T shim_shuffle(unsigned mask, T value, unsigned lane, int line) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    __builtin_memcpy(&value, shim_exchange(mask, bits, line) + lane % 32, sizeof value);
    return value;
}

SHIM_TRUSTED inline unsigned shim_ballot(unsigned mask, bool vote, int line) {
    const unsigned long long* votes = shim_exchange(mask, vote, line);
    return votes[32];
}

SHIM_TRUSTED inline unsigned shim_lane() {
    return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % 32;
}

#define __syncthreads() shim_barrier(__LINE__)
#define __syncwarp() (void)shim_ballot(~0u, false, __LINE__)
#define __ballot_sync(mask, vote) shim_ballot(mask, vote, __LINE__)
#define __any_sync(mask, vote) (shim_ballot(mask, vote, __LINE__) != 0)
#define __shfl_sync(mask, value, lane) shim_shuffle(mask, value, lane, __LINE__)
#define __shfl_xor_sync(mask, value, flip) shim_shuffle(mask, value, shim_lane() ^ (flip), __LINE__)
#define __shfl_up_sync(mask, value, by) shim_shuffle(mask, value, shim_lane() - (shim_lane() >= (by) ? (by) : 0), __LINE__)

// Hides where bits came from, so that no product is fused with a later sum.
inline long long shim_opaque(long long bits) { asm("" : "+r"(bits)); return bits; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return high << by | low >> (32 - by); }
inline double __dmul_rn(double a, double b) { return __builtin_bit_cast(double, shim_opaque(__builtin_bit_cast(long long, a * b))); }
inline long long __double2ll_rn(double value) { return llrint(value); }
inline int __float2int_rn(float value) { return (int)llrintf(value); }
#define __ldg(address) (*(address))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define __uint_as_float(value) __builtin_bit_cast(float, (unsigned)(value))
#define __double_as_longlong(value) __builtin_bit_cast(long long, (double)(value))
#define __longlong_as_double(value) __builtin_bit_cast(double, (long long)(value))
#define fmaf(a, b, c) ((a) * (b) + (c))  // libm's is slow, and the kernels' error bounds allow for two roundings
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

// Fibers switch only at barriers and warp exchanges, so plain code is atomic.
template <class T> T atomicAdd(T* address, T value) { T old = *address; *address = old + value; return old; }
template <class T> T atomicOr(T* address, T value) { T old = *address; *address = old | value; return old; }
template <class T> T atomicMin(T* address, T value) { T old = *address; *address = min(old, value); return old; }
template <class T> T atomicMax(T* address, T value) { T old = *address; *address = max(old, value); return old; }
template <class T> T atomicCAS(T* address, T expected, T value) { T old = *address; if (old == expected) *address = value; return old; }
template <class T> T atomicExch(T* address, T value) { T old = *address; *address = value; return old; }

// A kernel's entry takes a pointer to each argument, as the CUDA driver does.
template <class... Arguments, unsigned long... indices>
SHIM_TRUSTED void shim_call(void (*kernel)(Arguments...), void** arguments, std::index_sequence<indices...>) {
    kernel(*(Arguments*)arguments[indices]...);
}

template <class... Arguments> void shim_call(void (*kernel)(Arguments...), void** arguments) {
    shim_call(kernel, arguments, std::index_sequence_for<Arguments...>());
}

template <class... Arguments> SHIM_TRUSTED void shim_sizes(void (*)(Arguments...), unsigned long* sizes) {
    ((*sizes++ = sizeof(Arguments)), ...);
}
