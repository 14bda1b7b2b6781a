// The operations on vectors whose results are exact: they give just what those in scalars.c do.

//: fast_max | float double | avx2 avx512
// `a > b ? a : b`, so `b` if either is NaN.
$inline $real @($real a, $real b) {
    $real larger;
    __asm__("vmax$p %2, %1, %0" : "=v"(larger) : "v"(a), "v"(b));
    return larger;
}

//: fast_max | float double | generic
$inline $real @($real a, $real b) {
#ifdef __SSE2__
    return __builtin_ia32_max$p(a, b);
#else
    return @select(a > b, a, b);
#endif
}

//: fast_max | vector
$inline $real @($real a, $real b) { return @select(a > b, a, b); }

//: fast_min | float double | avx2 avx512
// `a < b ? a : b`, so `b` if either is NaN.
$inline $real @($real a, $real b) {
    $real smaller;
    __asm__("vmin$p %2, %1, %0" : "=v"(smaller) : "v"(a), "v"(b));
    return smaller;
}

//: fast_min | float double | generic
$inline $real @($real a, $real b) {
#ifdef __SSE2__
    return __builtin_ia32_min$p(a, b);
#else
    return @select(a < b, a, b);
#endif
}

//: fast_min | vector
$inline $real @($real a, $real b) { return @select(a < b, a, b); }

//: max | int | vector
$inline $real @($real a, $real b) { return @fast_max(a, b); }

//: max | vector
$inline $real @($real a, $real b) { return @select(b != b, b, @fast_max(b, a)); }

//: min | int | vector
$inline $real @($real a, $real b) { return @fast_min(a, b); }

//: min | vector
$inline $real @($real a, $real b) { return @select(b != b, b, @fast_min(b, a)); }

//: relu | vector
$inline $real @($real x) { return @fast_max(@splat(0), x); }

//: sign_bit | vector
$inline $mask @($real x) { return ($mask)x & ($mask)@splat(-0.0); }

//: abs | int | vector
$inline $real @($real x) {
    typedef unsigned wrapping __attribute__((vector_size(sizeof x)));
    return @select(x < 0, ($real)-(wrapping)x, x);
}

//: abs | vector
$inline $real @($real x) { return ($real)(($mask)x & ~($mask)@splat(-0.0)); }
