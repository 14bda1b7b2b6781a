/* Runs a kernel's parallel loops on XLA's threads. It goes after a kernel, and before xla.c.
 *
 * XLA calls a kernel from any of its threads, and OpenMP would give each caller a team of its own,
 * which then competes with XLA for the cores. GCC turns the one kind of parallel loop that kernels
 * have into these four calls, so a kernel for JAX defines them itself. With Clang it keeps OpenMP.
 */

typedef struct {
    void (*parallel)(void (*body)(void *), void *data, unsigned members);
    int (*available)(void), (*members)(void), (*member)(void);
} AcThreads;

const AcThreads *ac_threads;

#if defined _OPENMP && !defined __clang__
#define AC_OWN __attribute__((visibility("hidden"), used, noipa))
AC_OWN int omp_get_max_threads(void) { return ac_threads->available(); }
AC_OWN int omp_get_num_threads(void) { return ac_threads->members(); }
AC_OWN int omp_get_thread_num(void) { return ac_threads->member(); }
AC_OWN void GOMP_parallel(void (*body)(void *), void *data, unsigned members, unsigned flags) {
    (void)flags;
    ac_threads->parallel(body, data, members);
}
#endif
