/* Times an emitted f32 kernel named `pool`. Prints a call's seconds: the best of several rounds' means. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "pool.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void) {
    float *x = malloc(sizeof *x * POOL_X_LEN), *y = malloc(sizeof *y * POOL_Y_LEN);
    void *scratch = malloc(POOL_SCRATCH_BYTES + 1);
    if (!x || !y || !scratch) return 1;
    for (long i = 0; i < POOL_X_LEN; i++) x[i] = rand();

    const long calls = 1 + 50000000 / POOL_X_LEN;
    double best = INFINITY;
    for (int round = 0; round < 7; round++) {
        const double start = now();
        for (long call = 0; call < calls; call++)
            if (pool(x, y, scratch)) return 1;
        best = fmin(best, (now() - start) / calls);
    }
    printf("%g\n", best);
}
