// Keyed random numbers. draws.py describes them, and has the same functions for the CPU.

// Returns SplitMix64's output for a state.
__device__ __forceinline__ u64 mix(u64 word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ull;
    word = (word ^ word >> 27) * 0x94D049BB133111EBull;
    return word ^ word >> 31;
}

__device__ __forceinline__ u64 random_bits(u64 stream, u64 index) { return mix(stream + index * 0x9E3779B97F4A7C15ull); }

__device__ __forceinline__ double uniform(u64 stream, u64 index) {
    return (double)(random_bits(stream, index) >> 11) * 0x1p-53;
}

// The terms are given from the highest power down.
template <class... Terms> __device__ __forceinline__ float polynomial(float x, float total, Terms... terms) {
    ((total = total * x + terms), ...);
    return total;
}

__device__ __forceinline__ float normal(u64 stream, u64 index) {
    const float x = (float)((int)(random_bits(stream, index) >> 39 | 1) - (1 << 24)) * 0x1p-24f;
    const float w = -logf((1 - x) * (1 + x));
    const float ratio = w < 5 ? polynomial(w - 2.5f, 2.81022636e-08f, 3.43273939e-07f, -3.5233877e-06f, -4.39150654e-06f,
                                           0.00021858087f, -0.00125372503f, -0.00417768164f, 0.246640727f, 1.50140941f)
                              : polynomial(sqrtf(w) - 3, -0.000200214257f, 0.000100950558f, 0.00134934322f, -0.00367342844f,
                                           0.00573950773f, -0.0076224613f, 0.00943887047f, 1.00167406f, 2.83297682f);
    return 1.41421356f * ratio * x;
}
