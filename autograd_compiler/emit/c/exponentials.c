// exp and log on vectors, and the functions made of them. docs/accuracy.md gives their errors.

//: ln2 | float
// log(2) = high + low, where `high` is short enough that any exponent times it is exact.
static const struct { float high, low; } @ = {0.693145751953125f, 1.4286068e-06f};

//: ln2 | double
// log(2) = high + low, where `high` is short enough that any exponent times it is exact.
static const struct { double high, low; } @ = {0.6931471803691238, 1.9082149292705877e-10};

//: exponent_bias
#define @ (sizeof($scalar) == 4 ? 127 : 1023)

//: scale | avx512
// x * 2**n, for whole n.
$inline $real @($real x, $real n) {
    __asm__("vscalef$p %2, %1, %0" : "=v"(x) : "v"(x), "v"(n));
    return x;
}

//: scale
// x * 2**n, for whole n up to twice the largest exponent: in two steps, as 2**n may not fit.
$inline $real @($real x, $real n) {
    @unsigned both = (@unsigned)(n + (@rounder + 2 * @exponent_bias)), half = both >> 1;
    return x * ($real)(half << @fraction_bits) * ($real)((both - half) << @fraction_bits);
}

//: two_to | avx512
$inline $real @($real n) { return @scale(@splat(1), n); }

//: two_to
// For whole n whose power is a normal number.
$inline $real @($real n) {
    return ($real)((@unsigned)(n + (@rounder + @exponent_bias)) << @fraction_bits);
}

//: reduce_exp
// Gives r and sets n, so that exp(x) = exp(r) * 2**n with |r| <= log(2) / 2.
$inline $real @($real x, $real *n) {
    *n = x * 1.4426950408889634$f + @rounder - @rounder;
    return x - *n * @ln2.high - *n * @ln2.low;
}

//: reduce_any_exp | avx512
// `scale` takes any n, even NaN, so it is enough that a huge x gives a small r.
$inline $real @($real x, $real *n) {
    $real r = @reduce_exp(x, n);
    __asm__("vrange$p $$2, %2, %1, %0" : "=v"(r) : "0"(r), "v"(@splat(0.5)));
    return r;
}

//: reduce_any_exp
$inline $real @($real x, $real *n) {
    $real limit = @splat(@exponent_bias); // far past where exp gives 0 or infinity
    return @reduce_exp(@fast_min(limit, @fast_max(-limit, x)), n);
}

//: small_expm1
$inline $real @($real r) { return @exp_series(r) * (r * r) + r; }

//: exp | float double | vector
$inline $real @($real x) {
    $real n, r = @reduce_any_exp(x, &n);
    return @scale((@exp_series(r) * r + 1) * r + 1, n);
}

//: bounded_expm1
// For |x| <= 80, where nothing overflows.
$inline $real @($real x) {
    $real n, r = @reduce_exp(x, &n), power = @two_to(n);
    return @small_expm1(r) * power + (power - 1);
}

//: expm1 | float double | vector
$inline $real @($real x) {
    $real n, r = @reduce_any_exp(@fast_max(@splat(-40), x), &n);
    $real rest = 1 - @two_to(-@fast_min(n, @splat(64)));
    return @signed_as(@scale(@small_expm1(r) + rest, n), x);
}

//: tanh | float double | vector
$inline $real @($real x) {
    $real e = @bounded_expm1(@fast_min(@splat(40), @abs(x + x)));
    return @signed_as(e / (e + 2), x);
}

//: sigmoid | float double | vector
$inline $real @($real x) {
    $real e = @exp(-@abs(x));
    return @select(x < 0, e, @splat(1)) / (1 + e);
}

//: erf | float double | vector
$inline $real @($real x) {
    $real size = @fast_min(@splat(sizeof($scalar) == 4 ? 4 : 6), @abs(x)); // erf rounds to 1 there
    return @signed_as(@abs(@bounded_expm1(-size * @erf_series(size))), x);
}

//: reduce_log | avx512
// Gives f and sets n, so that x = (1 + f) * 2**n with -1/4 <= f < 1/2. If log(x) is not finite,
// neither is f + n.
$inline $real @($real x, $real *n) {
    $real mantissa, exponent, excess;
    __asm__("vgetmant$p $$15, %1, %0" : "=v"(mantissa) : "v"(x));
    __asm__("vgetexp$p %1, %0" : "=v"(exponent) : "v"(x));
    __asm__("vgetexp$p %1, %0" : "=v"(excess) : "v"(mantissa));
    *n = exponent - excess;
    return mantissa - 1;
}

//: reduce_log
// Gives f and sets n, so that x = (1 + f) * 2**n with -1/4 <= f < 1/2. If log(x) is not finite,
// n is that.
$inline $real @($real x, $real *n) {
    $mask small = x < 1; // these are scaled up, which makes subnormal numbers normal
    $real normal = @select(small, x * 18446744073709551616.0$f, x);
    @unsigned bits = (@unsigned)normal, one = (@unsigned)@splat(1);
    @unsigned biased = (bits + (one - (@unsigned)@splat(0.75))) >> @fraction_bits;
    $real exponent = ($real)(biased + (@unsigned)@splat(@rounder));
    exponent -= (@rounder + @exponent_bias) + @select(small, @splat(64), @splat(0));
    $real special = ($real)(($mask)@select(x == 0, @splat(-INFINITY), x) | (x < 0));
    *n = @select((x > 0) & (x < ($scalar)INFINITY), exponent, special);
    return ($real)(bits + one - (biased << @fraction_bits)) - 1;
}

//: log | float | vector
$inline $real @($real x) {
    $real n, f = @reduce_log(x, &n);
    return n * 0.6931472f + (@log_series(f) * (f * f) + f);
}

//: log | double | vector
// log(1 + f) = 2 atanh(s), whose series is short, and 2 s = f - s f.
$inline $real @($real x) {
    $real n, f = @reduce_log(x, &n), s = f / (2 + f), square = s * s;
    return n * 0.6931471805599453 + (f - s * (f - 2 * square * @atanh_series(square)));
}

//: log1p | float double | vector
// What rounding 1 + x loses is put back, times the slope of log.
$inline $real @($real x) {
    $real sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return @signed_as(@log(sum) + @select(lost == lost, lost, @splat(0)), x);
}

//: long_log
// log(x) as the result plus `low`, to about 6 more bits than one number holds.
$inline $real @($real x, $real *low) {
    $real n, f = @reduce_log(x, &n), s = f / (2 + f), square = s * s;
    $real s_low = @fused(-s, f, f - 2 * s) / (2 + f);
    $real tail = 2 * (s_low + square * (s_low + s * @atanh_series(square))) + n * @ln2.low;
    $real whole = n * @ln2.high, head = whole + 2 * s;
    tail += whole - head + 2 * s;
    $real high = head + tail;
    *low = head - high + tail;
    return high;
}

//: pow | float double | avx2 avx512 neon
// exp(b * log(a)) multiplies the error of the logarithm by b, so a large b goes to libm.
$inline $real @($real a, $real b) {
    $real low, high = @long_log(@abs(a), &low), n;
    $real product = @fused(b, high, @splat(0));
    $real r = @reduce_any_exp(product, &n) + (@fused(b, high, -product) + b * low);
    $real size = @select(a == 0, @splat(0), @scale(1 + @small_expm1(r), n));
    $mask whole = b == @floor(b), odd = whole & (b != 2 * @floor(b / 2));
    $real power = @signed_as(size, @select(odd, a, @splat(0)));
    $mask hard = ~(@abs(b) <= 32) | ~(@abs(a) < ($scalar)INFINITY);
    hard |= ((a < 0) & ~whole) | ((a == 0) & (b <= 0));
    @by_lane(power, hard, @@(a[lane], b[lane]));
    return power;
}
