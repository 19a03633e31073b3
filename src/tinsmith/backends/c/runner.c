/* What Python needs to run a model in its own process: threads, encoding and measurement. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

typedef void task_function(void *arena, int part, int parts);

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Each thread claims its own part of a job first, which keeps its cache warm, and then any part
 * that is still free, so that a job never waits for a thread that is asleep or has no core. */
struct worker {
    _Alignas(64) atomic_uint claimed; /* the last job in which this worker's part was claimed */
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    _Alignas(64) atomic_uint job;
    task_function *task;
    void *arena;
    int size, started;
    atomic_bool stopping;
    _Alignas(64) atomic_int unfinished;
    _Alignas(64) atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    struct worker workers[];
};

#define SPIN_SECONDS 0.0005

static void relax(unsigned spins) {
    if (spins % 1024 == 0) sched_yield();
#if defined __x86_64__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("yield");
#endif
}

static void work_on(struct pool *pool, unsigned job, int own) {
    for (int i = 0; i < pool->size; ++i) {
        const int part = (own + i) % pool->size;
        atomic_uint *claimed = &pool->workers[part].claimed;
        unsigned free = job - 1;
        if (atomic_load(claimed) == free && atomic_compare_exchange_strong(claimed, &free, job)) {
            pool->task(pool->arena, part, pool->size);
            atomic_fetch_sub(&pool->unfinished, 1);
        }
    }
}

static void await_job(struct pool *pool, unsigned seen) {
    const double deadline = seconds_now() + SPIN_SECONDS;
    for (unsigned spins = 1; spins % 256 || seconds_now() < deadline; ++spins) {
        if (atomic_load(&pool->job) != seen) return;
        relax(spins);
    }
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->job) == seen) pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void *serve(void *argument) {
    struct worker *self = argument;
    struct pool *pool = self->pool;
    for (unsigned job = 0;;) {
        await_job(pool, job);
        job = atomic_load(&pool->job);
        if (atomic_load(&pool->stopping)) return NULL;
        work_on(pool, job, (int)(self - pool->workers));
    }
}

static unsigned announce(struct pool *pool) {
    const unsigned job = atomic_fetch_add(&pool->job, 1) + 1;
    if (atomic_load(&pool->sleepers)) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
    return job;
}

/* The caller is worker 0. The parts of a thread that cannot start go to the others. */
struct pool *pool_create(int size) {
    struct pool *pool = aligned_alloc(64, sizeof *pool + (size_t)size * sizeof *pool->workers);
    if (!pool) return NULL;
    *pool = (struct pool){.size = size, .started = 1};
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (int i = 0; i < size; ++i) pool->workers[i] = (struct worker){.pool = pool};
    for (; pool->started < size; ++pool->started) {
        struct worker *worker = &pool->workers[pool->started];
        if (pthread_create(&worker->thread, NULL, serve, worker)) break;
    }
    return pool;
}

void pool_destroy(struct pool *pool) {
    atomic_store(&pool->stopping, 1);
    announce(pool);
    for (int i = 1; i < pool->started; ++i) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

void pool_for(struct pool *pool, task_function *task, void *arena, int parts) {
    pool->task = task;
    pool->arena = arena;
    atomic_store(&pool->unfinished, parts);
    work_on(pool, announce(pool), 0);
    for (unsigned spins = 1; atomic_load(&pool->unfinished); ++spins) relax(spins);
}

/* clamp(round_half_even(x / scale) + zero_point), where NaN gives the lowest code. */
#define DEFINE_ENCODE(name, type, lowest, highest)                                             \
    void name(const float *restrict x, type *restrict codes, long count, float scale, int zero) { \
        const float low = (float)(lowest - zero), high = (float)(highest - zero);              \
        for (long i = 0; i < count; ++i) {                                                     \
            const float steps = x[i] / scale;                                                  \
            const float above = steps > low ? steps : low;                                     \
            const float biased = (above < high ? above : high) + 0x1.8p23f;                    \
            codes[i] = (type)((int)biased - 0xc00000 + zero);                                  \
        }                                                                                      \
    }

DEFINE_ENCODE(encode_int8, int8_t, INT8_MIN, INT8_MAX)
DEFINE_ENCODE(encode_int16, int16_t, INT16_MIN, INT16_MAX)

#define PAINTED_BYTES 65536
#define PAINT 0xa5

/* Called twice from one frame, so that its array covers the stack of the run in between. */
static __attribute__((noinline)) int paint_or_scan(int paint) {
    unsigned char stack[PAINTED_BYTES];
    unsigned char *bytes = stack;
    __asm__ volatile("" : "+r"(bytes) : : "memory");
    int clean = 0;
    if (paint)
        for (; clean < PAINTED_BYTES; ++clean) bytes[clean] = PAINT;
    else
        while (clean < PAINTED_BYTES && bytes[clean] == PAINT) ++clean;
    __asm__ volatile("" : : "r"(bytes) : "memory");
    return PAINTED_BYTES - clean;
}

int measure_stack(int (*run)(void *arena), void *arena) {
    paint_or_scan(1);
    run(arena);
    const volatile int used = paint_or_scan(0);
    return used;
}
