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

//: abs | int | vector
$inline $real @($real x) { return @select(x < 0, ($real)-(@unsigned)x, x); }

//: abs | vector
$inline $real @($real x) { return ($real)(($mask)x & ~($mask)@splat(-0.0)); }

//: signed_as
// `size`, which is not negative or has that sign already, with the sign of `x`.
$inline $real @($real size, $real x) {
    return ($real)(($mask)size | (($mask)x & ($mask)@splat(-0.0)));
}

//: fraction_bits | float
#define @ 23

//: fraction_bits | double
#define @ 52

//: rounder
// Adding this to a number of less than a third its size rounds it, and leaves it in the low bits.
#define @ (($scalar)(3ll << (@fraction_bits - 1)))

//: floor | float double | avx512
$inline $real @($real x) {
    __asm__("vrndscale$p $$9, %1, %0" : "=v"(x) : "v"(x));
    return x;
}

//: floor | float double | avx2
$inline $real @($real x) {
    __asm__("vround$p $$9, %1, %0" : "=x"(x) : "x"(x));
    return x;
}

//: floor | float double | vector
$inline $real @($real x) {
    const $scalar whole = 1ll << @fraction_bits; // every number from here on is whole
    $real nearest = @signed_as(@abs(x) + whole - whole, x);
    return @select(@abs(x) < whole, nearest - @select(nearest > x, @splat(1), @splat(0)), x);
}

//: sqrt | float double | avx2 avx512
$inline $real @($real x) {
    __asm__("vsqrt$p %1, %0" : "=v"(x) : "v"(x));
    return x;
}

//: sqrt | float double | 16B
// The compiler would not vectorise calls to sqrt, because they may set errno.
$inline $real @($real x) {
#if defined(__aarch64__)
    __asm__("fsqrt %0.$arrangement, %1.$arrangement" : "=w"(x) : "w"(x));
#elif defined(__SSE2__) && !defined(__AVX__)
    __asm__("sqrt$p %1, %0" : "=x"(x) : "x"(x));
#else
    for (int lane = 0; lane < $lanes; lane++) x[lane] = sqrt$f(x[lane]);
#endif
    return x;
}

//: rsqrt | float double | vector
$inline $real @($real x) { return 1 / @sqrt(x); }

//: fused | avx2 avx512
// `a * b + c` with one rounding, for when the result depends on that.
$inline $real @($real a, $real b, $real c) {
    __asm__("vfmadd231$p %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

//: fused | neon
// `a * b + c` with one rounding, for when the result depends on that.
$inline $real @($real a, $real b, $real c) {
#ifdef __aarch64__
    __asm__("fmla %0.$arrangement, %1.$arrangement, %2.$arrangement" : "+w"(c) : "w"(a), "w"(b));
#else
    for (int lane = 0; lane < $lanes; lane++) c[lane] = fma$f(a[lane], b[lane], c[lane]);
#endif
    return c;
}

//: truncating_divide | float double | vector
$inline $real @($real a, $real b) { return @signed_as(@floor(@abs(a / b)), a / b); }

//: divide_whole
// Sets the floor of a / b and what is left over, and gives the lanes where it could not.
$inline $mask @($real a, $real b, $real *quotient, $real *rest) {
    $real guess = @floor(a / b), left = @fused(-guess, b, a);
    $mask rounded_up = ((left < 0) & (b > 0)) | ((left > 0) & (b < 0));
    *quotient = @select(rounded_up, guess - 1, guess);
    *rest = @signed_as(@abs(@fused(-*quotient, b, a)), b);
    return ~(@abs(guess) < @rounder / 8) | (left != left);
}

//: floor_divide | float double | avx2 avx512 neon
$inline $real @($real a, $real b) {
    $real quotient, rest;
    $mask hard = @divide_whole(a, b, &quotient, &rest);
    @by_lane(quotient, hard, @@(a[lane], b[lane]));
    return quotient;
}

//: modulo | float double | avx2 avx512 neon
$inline $real @($real a, $real b) {
    $real quotient, rest;
    $mask hard = @divide_whole(a, b, &quotient, &rest);
    @by_lane(rest, hard, @@(a[lane], b[lane]));
    return rest;
}

//: floor_divide modulo truncating_divide | int | vector
// Lanes past the end of an axis hold 0, so dividing by 0 must not trap. It leaves `a`.
$inline $real @($real a, $real b) {
    for (int lane = 0; lane < $lanes; lane++)
        if (b[lane]) a[lane] = @@(a[lane], b[lane]);
    return a;
}
