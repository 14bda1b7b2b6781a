// What the machine can do at best, on every thread. VECTOR_BYTES comes from the command line.
#include <stdint.h>

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));
enum { CHAINS = 12, LANES = VECTOR_BYTES / sizeof(float) };

static volatile float one = 1, sink;

// Gives the number of multiply-adds done, in chains that do not wait for each other.
int64_t multiply_add(int64_t rounds) {
    int64_t done = 0;
#pragma omp parallel reduction(+ : done)
    {
        vector sums[CHAINS], factor = one - (vector){0};
#pragma GCC unroll 16
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = factor + (float)chain;
        for (int64_t round = 0; round < rounds; round++)
#pragma GCC unroll 16
            for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
#pragma GCC unroll 16
        for (int chain = 0; chain < CHAINS; chain++) factor += sums[chain];
        for (int lane = 0; lane < LANES; lane++) sink = factor[lane];
        done += rounds * CHAINS * LANES;
    }
    return done;
}

// Reads half of the bytes and writes the other half: through the caches, or on x86 past them.
void copy(char *memory, int64_t bytes, int streaming) {
    int64_t count = bytes / 2 / VECTOR_BYTES - 1;
    vector *from = (vector *)(memory + -(uintptr_t)memory % VECTOR_BYTES), *to = from + count;
#pragma omp parallel for schedule(static)
    for (int64_t i = 0; i < count; i++) {
#ifdef __AVX__
        if (streaming) {
            __asm__("vmovntps %1, %0" : "=m"(to[i]) : "v"(from[i]));
            continue;
        }
#endif
        to[i] = from[i] + 1;
    }
}
