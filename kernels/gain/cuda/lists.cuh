// Candidate c has the entries from begin[c] up to end[c]. Joined in front of both .cu files.
struct Lists {
    u32 kind;
    u64* begin;
    u64* end;
    u32* items;
    double* values;
    const double* weights;
    double* state;
};
