// Arithmetic on subscripts. A divisor of zero has been reported by the time that it matters.

//: quotient
static inline int64_t @(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - ((a % b != 0) & ((a ^ b) < 0));
}

//: remainder
static inline int64_t @(int64_t a, int64_t b) {
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest + (b & -(int64_t)((rest != 0) & ((rest ^ b) < 0)));
}

//: index_min
static inline int64_t @(int64_t a, int64_t b) { return b < a ? b : a; }

//: index_max
static inline int64_t @(int64_t a, int64_t b) { return b > a ? b : a; }

//: to_index | int
static inline int64_t @(int x) { return x; }

//: to_index
// Floors. What is too large, or NaN, becomes an index that no tensor has.
static inline int64_t @($real x) {
    const int64_t far = (int64_t)1 << 53;
    if (!(x > ($real)-far && x < ($real)far)) return x > 0 ? far : -far;
    int64_t whole = (int64_t)x;
    return whole - (x < ($real)whole);
}

//: splat_integer
$inline $mask @(int64_t n) { return ($integer)n - ($mask){0}; }

//: select_integer
$inline $mask @($mask condition, $mask a, $mask b) {
    return ($mask)@select(condition, ($real)a, ($real)b);
}
