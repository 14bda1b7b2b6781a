// Vector types, and making, choosing and testing lanes.
//
// No file here includes immintrin.h, which takes longer to compile than most kernels do. An x86
// instruction is a builtin where GCC and Clang spell it alike, and otherwise a line of assembly,
// which also serves every width.

//: types
typedef $scalar $real __attribute__((vector_size($lanes * sizeof($scalar))));
typedef $integer $mask __attribute__((vector_size($lanes * sizeof($integer))));

//: x86_element | double
typedef double @;

//: x86_element
typedef float @; // integers are moved as floats are

//: x86_reals
typedef @x86_element @ __attribute__((vector_size($bits / 8)));

//: x86_integers | double
typedef long long @ __attribute__((vector_size($bits / 8)));

//: x86_integers
typedef int @ __attribute__((vector_size($bits / 8)));

//: splat
$inline $real @($scalar x) { return x - ($real){0}; }

//: iota
$inline $mask @(void) { return ($mask){[[ i ]]}; }

//: select
$inline $real @($mask condition, $real a, $real b) {
    return ($real)((condition & ($mask)a) | (~condition & ($mask)b));
}

//: mask_bits | avx512
$inline unsigned @($mask m) { return __builtin_ia32_cvt${d}2mask$bits((@x86_integers)m); }

//: mask_bits | avx2 | 32B
$inline unsigned @($mask m) { return __builtin_ia32_movmsk${p}256((@x86_reals)m); }

//: mask_bits
$inline unsigned @($mask m) {
    unsigned bits = 0;
    for (int lane = 0; lane < $lanes; lane++) bits |= (unsigned)(m[lane] != 0) << lane;
    return bits;
}

//: any | 16B
$inline int @($mask m) {
    uint64_t halves[2];
    memcpy(halves, &m, sizeof m);
    return (halves[0] | halves[1]) != 0;
}

//: any
$inline int @($mask m) { return @mask_bits(m) != 0; }

//: to_real | double | generic avx2
// x86 converts 64-bit lanes only from AVX-512 on. This is exact up to 2**51, which any index is.
$inline $real @($mask n) {
    $real shift = @splat(6755399441055744.0);
    return ($real)(n + ($mask)shift) - shift;
}

//: to_real
$inline $real @($mask n) { return __builtin_convertvector(n, $real); }

//: unsigned | double
typedef uint64_t @ __attribute__((vector_size($bits / 8)));

//: unsigned
typedef uint32_t @ __attribute__((vector_size($bits / 8)));

//: by_lane
// Gives the lanes of `result` that `where` picks their value from a scalar expression of `lane`.
#define @(result, where, value) \
    if (__builtin_expect(@any(where), 0)) { \
        $scalar lanes[$lanes]; \
        @store(lanes, result); \
        for (int lane = 0; lane < $lanes; lane++) \
            if ((where)[lane]) lanes[lane] = value; \
        result = @load(lanes); \
    }
