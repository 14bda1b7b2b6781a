// Moving vectors to and from memory. A lane that is left out is never touched, and loads as 0.

//: load
$inline $real @(const $scalar *p) {
    $real v;
    memcpy(&v, p, sizeof v);
    return v;
}

//: store
$inline void @($scalar *p, $real v) {
    // Unlike memcpy, this tells the compiler that only numbers of this type change.
    typedef $real unaligned __attribute__((aligned(sizeof($scalar))));
    *(unaligned *)p = v;
}

//: load_bits | avx512
$inline $real @(const $scalar *p, unsigned bits) {
#if defined(__clang__) && $bits < 512
    const @x86_reals *from = (const @x86_reals *)p;
#else
    const @x86_element *from = (const @x86_element *)p;
#endif
    return ($real)__builtin_ia32_loadu$p${bits}_mask(from, (@x86_reals){0}, bits);
}

//: load_where | avx512
$inline $real @(const $scalar *p, $mask where) { return @load_bits(p, @mask_bits(where)); }

//: load_where | avx2 | 32B
$inline $real @(const $scalar *p, $mask where) {
    return ($real)__builtin_ia32_maskload${p}256((const @x86_reals *)p, (@x86_integers)where);
}

//: load_where | avx2
$inline $real @(const $scalar *p, $mask where) {
    return ($real)__builtin_ia32_maskload$p((const @x86_reals *)p, (@x86_integers)where);
}

//: load_where
$inline $real @(const $scalar *p, $mask where) { return ($real){[[ where[i] ? p[i] : 0 ]]}; }

//: load_first | avx512
$inline $real @(const $scalar *p, int64_t n) { return @load_bits(p, (1u << n) - 1); }

//: load_first | avx2
$inline $real @(const $scalar *p, int64_t n) { return @load_where(p, @iota() < ($integer)n); }

//: load_first
$inline $real @(const $scalar *p, int64_t n) { return ($real){[[ i < n ? p[i] : 0 ]]}; }

//: store_first | avx512
$inline void @($scalar *p, $real v, int64_t n) {
#if defined(__clang__) && $bits < 512
    @x86_reals *to = (@x86_reals *)p;
#else
    @x86_element *to = (@x86_element *)p;
#endif
    __builtin_ia32_storeu$p${bits}_mask(to, (@x86_reals)v, (1u << n) - 1);
}

//: store_first
// AVX2 has a masked store, but AMD's processors take longer over it than over these.
$inline void @($scalar *p, $real v, int64_t n) {
    $scalar lanes[$lanes];
    memcpy(lanes, &v, sizeof v);
#pragma GCC unroll 4
    for (int run = $lanes; run; run /= 2) {
        int done = n & -2 * run & ($lanes - 1); // 7 lanes go as runs of 4, 2 and 1
        if (n & run) memcpy(p + done, lanes + done, run * sizeof *p);
    }
}

//: stream | avx2 avx512
// Writes past the caches, where the address allows. Other threads see it after a barrier or fence.
$inline void @($scalar *p, $real v) {
    if ((uintptr_t)p % sizeof v) @store(p, v);
    else __asm__("vmovntps %1, %0" : "=m"(*($real *)p) : "v"(v));
}

//: stream
$inline void @($scalar *p, $real v) { @store(p, v); }

//: stream_fence
static inline void @(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

//: rounded_away | scalar
$inline $real @($real total, $real term) {
    $real rest = term - ((total + term) - total);
    return @abs(rest) < INFINITY ? rest : 0;
}

//: rounded_away
// The part of the term that `total + term` leaves out, or 0 if that sum is not finite.
$inline $real @($real total, $real term) {
    $real rest = term - ((total + term) - total);
    return @select(@abs(rest) < INFINITY, rest, ($real){0});
}

//: store_carried | scalar
$inline void @($scalar *p, $scalar *carry, $real term) {
    term += *carry;
    *carry = @rounded_away(*p, term);
    *p += term;
}

//: store_carried
// Adds the term to a total, along with what the last addition rounded away.
$inline void @($scalar *p, $scalar *carry, $real term) {
    $real total = @load(p);
    term += @load(carry);
    @store(carry, @rounded_away(total, term));
    @store(p, total + term);
}

//: store_carried_first
$inline void @($scalar *p, $scalar *carry, $real term, int64_t n) {
    $real total = @load_first(p, n);
    term += @load_first(carry, n);
    @store_first(carry, @rounded_away(total, term), n);
    @store_first(p, total + term, n);
}
