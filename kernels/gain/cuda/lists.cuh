// The GainLists of the contract: candidate c has the entries from begin[c] up to end[c].
// The host puts this file in front of both .cu files.
struct GainLists {
    u32 kind;
    u64* begin;
    u64* end;
    u32* items;
    double* values;
    const double* weights;
    double* state;
};
