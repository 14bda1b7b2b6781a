// Moving numbers between lanes: shuffling, transposing, and folding a vector into one number.
//
// A shuffle that stays within each 16 bytes is cheap, and so is one that moves whole 16-byte
// blocks, so transposes are made of those two kinds alone.

//: shuffle
#ifdef __clang__
#define @(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define @(a, b, ...) __builtin_shuffle(a, b, ($mask){__VA_ARGS__})
#endif

//: block
enum { @ = 16 / sizeof($scalar) }; // lanes in 16 bytes

//: even_lane
#define @(i) (i - i % @block + 2 * i % @block + 2 * (i % @block) / @block * $lanes)

//: deal_lanes
// In each block, the even (and the odd) lanes of that block of `a`, then those of `b`.
$inline void @($real a, $real b, $real *even, $real *odd) {
    *even = @shuffle(a, b, [[ @even_lane(i) ]]);
    *odd = @shuffle(a, b, [[ @even_lane(i) + 1 ]]);
}

//: deal_blocks
// The even (and the odd) blocks of `a`, then those of `b`.
$inline void @($real a, $real b, $real *even, $real *odd) {
    *even = @shuffle(a, b, [[ 2 * i - i % @block ]]);
    *odd = @shuffle(a, b, [[ 2 * i - i % @block + @block ]]);
}

//: transpose
// Dealing neighbouring rows into evens and odds, once for each bit of a lane's number, transposes.
$inline void @($real rows[$lanes]) {
#pragma GCC unroll 2
    for (int bit = 1; bit < @block; bit *= 2) {
#pragma GCC unroll 8
        for (int pair = 0; pair < $lanes / 2; pair++) {
            $real *row = rows + pair + (pair & -bit);
            @deal_lanes(row[0], row[bit], row, row + bit);
        }
    }
#pragma GCC unroll 2
    for (int bit = @block; bit < $lanes; bit *= 2) {
#pragma GCC unroll 8
        for (int pair = 0; pair < $lanes / 2; pair++) {
            $real *row = rows + pair + (pair & -bit);
            @deal_blocks(row[0], row[bit], row, row + bit);
        }
    }
}

//: fold
// Combines each lane with the one 8, 4, 2 and 1 away, which leaves the result in all of them.
#define @(v, combine) \
    if ($lanes > 8) v = combine(v, @shuffle(v, v, [[ (i ^ 0x8) % $lanes ]])); \
    if ($lanes > 4) v = combine(v, @shuffle(v, v, [[ (i ^ 0x4) % $lanes ]])); \
    if ($lanes > 2) v = combine(v, @shuffle(v, v, [[ (i ^ 0x2) % $lanes ]])); \
    return combine(v, @shuffle(v, v, [[ i ^ 0x1 ]]))[0]

//: add
$inline $real @($real a, $real b) { return a + b; }

//: multiply
$inline $real @($real a, $real b) { return a * b; }

//: fold_sum
$inline $scalar @($real v) { @fold(v, @add); }

//: fold_prod
$inline $scalar @($real v) { @fold(v, @multiply); }

//: fold_max
$inline $scalar @($real v) { @fold(v, @max); }

//: fold_min
$inline $scalar @($real v) { @fold(v, @min); }

//: least
$inline $mask @($mask a, $mask b) { return (a & (a < b)) | (b & ~(a < b)); }

//: fold_least
$inline int64_t @($mask v) { @fold(v, @least); }
