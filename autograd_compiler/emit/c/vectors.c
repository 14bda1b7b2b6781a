// Vector types, and moving data into, out of and across their lanes.

//: types
typedef $scalar $real __attribute__((vector_size($lanes * sizeof($scalar))));
typedef $integer $mask __attribute__((vector_size($lanes * sizeof($integer))));

//: splat
$inline $real @($scalar x) { return x - ($real){0}; }

//: select
$inline $real @($mask condition, $real a, $real b) {
    return ($real)((condition & ($mask)a) | (~condition & ($mask)b));
}
