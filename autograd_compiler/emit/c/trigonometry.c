// sin, cos and atan2 on vectors. docs/accuracy.md gives their errors.

//: pi_parts | float
static const float @[] = {3.1415927f, -8.742278e-08f, -3.430249e-15f};

//: pi_parts | double
static const double @[] = {3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33};

//: shifted_sin
// sin(x + pi * shift) = (-1)**n * sin(x - pi * (n - shift)), with the n that brings that near 0.
// The three parts of pi are enough for |x| <= 65536.
$inline $real @($real x, $scalar shift) {
    $real rounded = x * 0.3183098861837907$f + shift + @rounder;
    $real back = shift - (rounded - @rounder);
    $real r = @fused(back, @splat(@pi_parts[0]), x);
    r = @fused(back, @splat(@pi_parts[1]), r);
    r = @fused(back, @splat(@pi_parts[2]), r);
    $real square = r * r, y = @sin_series(square) * square * r + r;
    y = @fast_min(@splat(1), @fast_max(@splat(-1), y));
    return ($real)((@unsigned)y ^ (@unsigned)rounded << (8 * sizeof($scalar) - 1));
}

//: sin | float double | avx2 avx512 neon
$inline $real @($real x) {
    $real y = @select(x == 0, x, @shifted_sin(x, 0));
    $mask huge = @abs(x) > 65536;
    @by_lane(y, huge, @@(x[lane]));
    return y;
}

//: cos | float double | avx2 avx512 neon
$inline $real @($real x) {
    $real y = @select(x == 0, @splat(1), @shifted_sin(x, 0.5));
    $mask huge = @abs(x) > 65536;
    @by_lane(y, huge, @@(x[lane]));
    return y;
}

//: atan2 | float double | vector
// Finds the angle in the first eighth of the circle, and reflects it into place.
$inline $real @($real a, $real b) {
    $mask steep = @abs(a) > @abs(b);
    $real slope = @abs(@select(steep, b, a) / @select(steep, a, b)), square = slope * slope;
    $real angle = @atan_series(square) * square * slope + slope;
    angle = @select(steep, @pi_parts[0] / 2 - (angle - @pi_parts[1] / 2), angle);
    angle = @select(@signed_as(@splat(1), b) < 0, @pi_parts[0] - angle, angle);
    angle = @signed_as(angle, a);
    $mask undefined = slope != slope;
    @by_lane(angle, undefined, @@(a[lane], b[lane]));
    return angle;
}
