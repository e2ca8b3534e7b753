// Takes every version through odd sizes, with each array allocated to the byte, for the sanitizers.
#include <math.h>
#include <stdio.h>

#include "feedforward.c"
#include "gpt2.c"

static void *owned[4096];
static int count, first;

static float *numbers(long size) {
    float *values = owned[count++] = malloc(sizeof(float) * size);
    for (long i = 0; i < size; i++) values[i] = 0.2f * sinf(i * i % 1009 + count - first);
    return values;
}

static void gpt2(const char *version, Shape s) {
    first = count;  // so that each version gets the same weights
    long w = s.width, sizes[] = {w, w, w, w, 3 * w * w, 3 * w, w * w, w, s.wide * w, s.wide, s.wide * w, w};
    const float *tensors[5 + 12 * 2] = {numbers(s.vocabulary * w), numbers(s.positions * w),
                                        numbers(s.vocabulary * w), numbers(w), numbers(w)};
    for (long i = 0; i < 12 * s.layers; i++) tensors[5 + i] = numbers(sizes[i % 12]);
    Gpt2 *g = gpt2_open(version, &s, 1e-5f, tensors, 3);
    float *logits = numbers(s.vocabulary);
    int32_t ids[64], chosen[64];
    for (long i = 0; i < s.positions; i++) ids[i] = s.vocabulary - 1 - i % s.vocabulary;
    double seconds[HEAD + 1] = {0};
    for (long prompt = 1; prompt <= s.positions; prompt += prompt < 7 ? 1 : s.positions - 7) {
        gpt2_forward(g, ids, 0, prompt, logits, seconds);
        gpt2_decode(g, prompt, s.positions - prompt, logits, chosen);
    }
    printf("%g\n", logits[0]);
    gpt2_close(g);
}

static void network(const char *version, long width, long rows) {
    long sizes[] = {4, width, width, 1};
    const float *tensors[6];
    float *activations[4] = {numbers(4 * rows)};
    for (int l = 0; l < 3; l++) {
        tensors[2 * l] = numbers(sizes[l] * sizes[l + 1]), tensors[2 * l + 1] = numbers(sizes[l + 1]);
        activations[l + 1] = numbers(rows * sizes[l + 1]);
    }
    Network *made = network_open(version, 3, sizes, tensors, 3);
    network_run(made, activations, rows);
    network_close(made);
}

int main(void) {
    const char *versions[] = {"scalar", "simd", "threads", "tiled", "int8"};
    for (int v = 0; v < 5; v++) {
        gpt2(versions[v], (Shape){2, 21, 3, 803, 131, 19});
        gpt2(versions[v], (Shape){1, 1, 1, 1, 1, 8});
        gpt2(versions[v], (Shape){1, 70, 1, 5, 3, 9});
    }
    for (long size = 1; size < 50000; size = size * 6 + 1) {
        saxpy_plain(numbers(size), 2, numbers(size), numbers(size), size, 3);
        saxpy_tiled(numbers(size), 2, numbers(size), numbers(size), size, 3);
        if (size < 300) network("scalar", size, 13), network("tiled", size, 13), network("tiled", size, 1);
    }
    while (count) free(owned[--count]);
}
