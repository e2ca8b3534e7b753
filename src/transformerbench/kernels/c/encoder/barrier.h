// Where a team's threads wait for each other: they spin briefly, and then sleep.
//
// OpenMP's barrier goes to sleep at once if the process has more OpenMP threads than cores, as one
// with several libraries often has. Waking up takes longer than most steps of a single request.
#pragma once
#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include "encoder.h"

#define PAUSES 100           // after which a waiting thread offers its core to others
#define SPIN_SECONDS 100e-6  // after which it sleeps

typedef struct {
    _Alignas(64) long arrivals;  // of all threads, at all their waits so far
    long sleepers;
    pthread_mutex_t lock;
    pthread_cond_t complete;
} Barrier;

#define NEW_BARRIER {0, 0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

INLINE bool has_arrivals(Barrier *b, long count) { return __atomic_load_n(&b->arrivals, __ATOMIC_SEQ_CST) >= count; }

static void wait_at(Barrier *b, long threads) {
    const long place = __atomic_add_fetch(&b->arrivals, 1, __ATOMIC_SEQ_CST), all = pieces(place, threads) * threads;
    if (place == all) {
        if (!__atomic_load_n(&b->sleepers, __ATOMIC_SEQ_CST)) return;
        pthread_mutex_lock(&b->lock);
        pthread_cond_broadcast(&b->complete);
        pthread_mutex_unlock(&b->lock);
        return;
    }
    for (long i = 0; i < PAUSES; i++, pause_briefly())
        if (has_arrivals(b, all)) return;
    for (const double end = omp_get_wtime() + SPIN_SECONDS; omp_get_wtime() < end; sched_yield())
        if (has_arrivals(b, all)) return;
    pthread_mutex_lock(&b->lock);
    __atomic_add_fetch(&b->sleepers, 1, __ATOMIC_SEQ_CST);  // before it looks, or the last could miss it
    while (!has_arrivals(b, all)) pthread_cond_wait(&b->complete, &b->lock);
    __atomic_sub_fetch(&b->sleepers, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&b->lock);
}
