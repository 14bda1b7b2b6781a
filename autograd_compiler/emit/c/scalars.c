// Every operation on single numbers, with NumPy's meaning. Those on vectors must agree with these.

//: exp log log1p expm1 sqrt sin cos tanh erf floor | float double | scalar
$inline $real @($real x) { return $op$f(x); }

//: pow atan2 | float double | scalar
$inline $real @($real a, $real b) { return $op$f(a, b); }

//: abs | float double | scalar
$inline $real @($real x) { return fabs$f(x); }

//: rsqrt | float double | scalar
$inline $real @($real x) { return 1 / sqrt$f(x); }

//: sigmoid | float double | scalar
$inline $real @($real x) {
    $real e = exp$f(-fabs$f(x));
    return (x < 0 ? e : 1) / (1 + e);
}

//: relu | scalar
$inline $real @($real x) { return x < 0 ? 0 : x; }

//: min | float double | scalar
$inline $real @($real a, $real b) { return b < a || b != b ? b : a; }

//: max | float double | scalar
$inline $real @($real a, $real b) { return b > a || b != b ? b : a; }

//: clamp
$inline $real @($real x, $real low, $real high) { return @min(@max(x, low), high); }

//: modulo | float double | scalar
$inline $real @($real a, $real b) {
    $real rest = fmod$f(a, b);
    if (rest == 0) return copysign$f(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

//: floor_divide | float double | scalar
$inline $real @($real a, $real b) {
    // Not floor(a / b): 1 / 0.1 rounds up to 10, but 0.1 fits only 9 times.
    if (b == 0) return a / b;
    $real rest = fmod$f(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign$f(0, a / b);
    $real whole = floor$f(quotient);
    return quotient - whole > 0.5$f ? whole + 1 : whole;
}

//: truncating_divide | float double | scalar
$inline $real @($real a, $real b) { return trunc$f(a / b); }

//: truncating_divide | int | scalar
$inline int @(int a, int b) { return b == -1 ? (int)(0u - (unsigned)a) : a / b; }

//: floor_divide | int | scalar
$inline int @(int a, int b) {
    return @truncating_divide(a, b) - (b != -1 && a % b != 0 && (a < 0) != (b < 0));
}

//: modulo | int | scalar
$inline int @(int a, int b) {
    int rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

//: abs | int | scalar
$inline int @(int x) { return x < 0 ? (int)(0u - (unsigned)x) : x; }

//: min | int | scalar
$inline int @(int a, int b) { return b < a ? b : a; }

//: max | int | scalar
$inline int @(int a, int b) { return b > a ? b : a; }

//: floor | int
$inline $real @($real x) { return x; }

//: saturate | int | scalar
$inline int @(double x) {
    return x != x ? 0 : x >= INT32_MAX ? INT32_MAX : x <= INT32_MIN ? INT32_MIN : (int)x;
}

//: log | int | scalar
// A kernel may not call this, but the derivative of `a ** b` does.
$inline int @(int x) { return @saturate(log((double)x)); }

//: pow | int | scalar
$inline int @(int a, int b) { return @saturate($op((double)a, (double)b)); }
