// What has no vector form (most functions of int data; those that need a fused multiply-add, on a
// target without one) goes lane by lane. Files are read in order of name, so these come last.

//: exp log log1p expm1 sqrt rsqrt sin cos tanh sigmoid erf | vector
$inline $real @($real x) {
    for (int lane = 0; lane < $lanes; lane++) x[lane] = @@(x[lane]);
    return x;
}

//: pow atan2 floor_divide modulo | vector
$inline $real @($real a, $real b) {
    for (int lane = 0; lane < $lanes; lane++) a[lane] = @@(a[lane], b[lane]);
    return a;
}
