/* Memory for results and workspaces: 64-byte aligned, and without page faults when it is reused.
 *
 * A fresh page costs about as much to fault in as a streaming kernel spends on it, so large blocks
 * are kept when they are freed. Kept and live blocks together stay within the most that were ever
 * live at once, so keeping them does not raise peak memory. That allowance grows, to twice the peak
 * at most, only when a size is asked for again after its block had to go: a training step whose
 * forward and backward passes need different sizes then settles after a few rounds.
 */

#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

void *malloc(size_t);
void free(void *);

#define LINE ((size_t)64)
#define PAGE ((size_t)1 << 16) /* a multiple of every system's page */
#define HUGE_PAGE ((size_t)1 << 21)
#define LEAST_POOLED_BYTES ((size_t)1 << 15)
#define MOST_KEPT_BYTES ((size_t)1 << 30)
enum { MOST_KEPT_BLOCKS = 256, REMEMBERED_SIZES = 64 };

/* Lies just before the data. */
typedef struct {
    char *start;
    size_t mapped; /* 0 for a block from malloc */
    size_t bytes;
} Block;

static struct {
    pthread_mutex_t lock;
    Block kept[MOST_KEPT_BLOCKS]; /* oldest first */
    int count;
    size_t kept_bytes, live_bytes, peak_bytes, extra_allowance;
    size_t evicted[REMEMBERED_SIZES];
    unsigned evictions, takes;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void pool_lock(void) { pthread_mutex_lock(&pool.lock); }
static void pool_unlock(void) { pthread_mutex_unlock(&pool.lock); }
static size_t round_up(size_t n, size_t unit) { return (n + unit - 1) & ~(unit - 1); }
static Block *block_of(void *data) { return (Block *)data - 1; }

static Block remove_kept(int at) {
    Block block = pool.kept[at];
    memmove(pool.kept + at, pool.kept + at + 1, (size_t)(--pool.count - at) * sizeof block);
    pool.kept_bytes -= block.mapped;
    return block;
}

static void evict_down_to(size_t bytes, int count) {
    while (pool.kept_bytes > bytes || pool.count > count) {
        Block block = remove_kept(0);
        pool.evicted[pool.evictions++ % REMEMBERED_SIZES] = block.mapped;
        munmap(block.start, block.mapped);
    }
}

static void make_room_for(size_t bytes) {
    for (int i = 0; i < REMEMBERED_SIZES; i++) {
        if (pool.evicted[i] == bytes) {
            pool.evicted[i] = 0;
            pool.extra_allowance += bytes;
            break;
        }
    }
    if (pool.extra_allowance > pool.peak_bytes) pool.extra_allowance = pool.peak_bytes;
    size_t allowed = pool.peak_bytes + pool.extra_allowance, live = pool.live_bytes + bytes;
    evict_down_to(allowed > live ? allowed - live : 0, MOST_KEPT_BLOCKS);
}

/* Only for the whole ones within, so that no memory is wasted. */
static void ask_for_huge_pages(const char *start, size_t bytes) {
    size_t first = round_up((size_t)start, HUGE_PAGE);
    size_t last = ((size_t)start + bytes) & ~(HUGE_PAGE - 1);
#ifdef MADV_HUGEPAGE
    if (first < last) madvise((void *)first, last - first, MADV_HUGEPAGE);
#endif
}

/* A mapping that could hold a huge page starts on one. */
static char *map_pages(size_t bytes) {
    size_t slack = bytes < HUGE_PAGE ? 0 : HUGE_PAGE;
    char *raw = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (raw == MAP_FAILED) return NULL;
    if (!slack) return raw;
    size_t before = round_up((size_t)raw, HUGE_PAGE) - (size_t)raw;
    if (before) munmap(raw, before);
    munmap(raw + before + bytes, slack - before);
    ask_for_huge_pages(raw + before, bytes);
    return raw + before;
}

static Block take_pages(size_t bytes, size_t at_most) {
    int best = -1;
    for (int i = 0; i < pool.count; i++) { /* of equals the newest, which may still be in cache */
        if (bytes <= pool.kept[i].mapped && pool.kept[i].mapped <= at_most) {
            at_most = pool.kept[best = i].mapped;
        }
    }
    if (best >= 0) return remove_kept(best);
    make_room_for(bytes);
    char *start = map_pages(bytes);
    if (!start) {
        evict_down_to(0, 0);
        start = map_pages(bytes);
    }
    return (Block){start, start ? bytes : 0, 0};
}

/* NULL if there is no memory. A `brief` user gives it back at once, so any larger block will do. */
static void *pool_take(size_t bytes, int brief) {
    Block block = {0};
    size_t offset;
    if (bytes > SIZE_MAX / 4) return NULL;
    if (bytes < LEAST_POOLED_BYTES) {
        block.start = malloc(bytes + sizeof block + LINE);
        offset = round_up((size_t)block.start + sizeof block, LINE) - (size_t)block.start;
    } else {
        size_t needed = round_up(bytes + 4096, PAGE);
        pool_lock();
        block = take_pages(needed, brief ? SIZE_MAX : needed + needed / 2);
        pool.live_bytes += block.mapped;
        if (pool.peak_bytes < pool.live_bytes) pool.peak_bytes = pool.live_bytes;
        /* Staggered, so that the same element of several results is not in the same cache set. */
        offset = 4 * LINE * (1 + pool.takes++ % 15);
        pool_unlock();
    }
    if (!block.start) return NULL;
    block.bytes = bytes;
    *block_of(block.start + offset) = block;
    return block.start + offset;
}

static void pool_give(void *data) {
    if (!data) return;
    Block block = *block_of(data);
    if (!block.mapped) {
        free(block.start);
        return;
    }
    pool_lock();
    pool.live_bytes -= block.mapped;
    if (block.mapped > MOST_KEPT_BYTES) {
        munmap(block.start, block.mapped);
    } else {
        evict_down_to(MOST_KEPT_BYTES - block.mapped, MOST_KEPT_BLOCKS - 1);
        pool.kept[pool.count++] = block;
        pool.kept_bytes += block.mapped;
    }
    pool_unlock();
}

/* Gives every kept block back to the system, and returns how many bytes that was. */
size_t ac_release_memory(void) {
    pool_lock();
    size_t bytes = pool.kept_bytes;
    evict_down_to(0, 0);
    memset(pool.evicted, 0, sizeof pool.evicted);
    pool.peak_bytes = pool.live_bytes;
    pool.extra_allowance = 0;
    pool_unlock();
    return bytes;
}
