// GPT-2's forward pass and greedy decoding. All versions share this loop.
//
// Nothing here checks ids or lengths: gpt2.py does, before it calls.
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels.h"

enum { EMBED, NORM, LINEAR, ATTENTION, GELU, ADD, HEAD };  // places in `seconds`

typedef struct { const float *gain, *bias; } Norm;
typedef struct { Norm before_attention, before_mlp; Matrix qkv, merge, widen, narrow; } Layer;
typedef struct { long layers, width, heads, wide, vocabulary, positions; } Shape;

typedef struct {
    Shape shape;
    const Version *version;
    int threads;
    float epsilon;
    const float *token_table, *position_table;
    Layer *layers;
    Norm last_norm;
    Matrix head;
    float *keys, *values;            // (layers, heads, positions, head size)
    float *hidden, *narrow, *mixed;  // (positions, width)
    float *wide;                     // (positions, the larger of 3 * width and wide)
    float *scores;                   // (threads, positions)
} Gpt2;

void gpt2_close(Gpt2 *g) {
    for (long l = 0; g->layers && l < g->shape.layers; l++) {
        Layer *layer = g->layers + l;
        release(&layer->qkv), release(&layer->merge), release(&layer->widen), release(&layer->narrow);
    }
    release(&g->head);
    void *owned[] = {g->layers, g->keys, g->values, g->hidden, g->narrow, g->mixed, g->wide, g->scores, g};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
}

static Matrix matrix(const float *const *pair, long inputs, long outputs) {
    return (Matrix){.inputs = inputs, .outputs = outputs, .rows = pair[0], .bias = pair[1]};
}

// `tensors` must outlive the model: the two tables, the head, the last norm, and twelve for each
// layer. NULL if memory ran out.
Gpt2 *gpt2_open(const char *version, const Shape *shape, float epsilon, const float *const *tensors,
                int threads) {
    Gpt2 *g = allocate(sizeof *g);
    if (!g) return NULL;
    const Shape s = g->shape = *shape;
    g->version = find_version(version);
    g->threads = g->version->threaded ? threads : 1;
    g->epsilon = epsilon;
    g->token_table = tensors[0], g->position_table = tensors[1];
    g->last_norm = (Norm){tensors[3], tensors[4]};
    g->head = (Matrix){.inputs = s.width, .outputs = s.vocabulary, .rows = tensors[2], .gains = tensors[3]};
    size_t column = sizeof(float) * s.positions, all_tokens = column * s.width;
    bool (*prepare)(Matrix *) = g->version->prepare;
    bool ready = (g->layers = allocate(sizeof(Layer) * s.layers)) &&
                 (g->keys = allocate(s.layers * all_tokens)) &&
                 (g->values = allocate(s.layers * all_tokens)) && (g->hidden = allocate(all_tokens)) &&
                 (g->narrow = allocate(all_tokens)) && (g->mixed = allocate(all_tokens)) &&
                 (g->wide = allocate(column * (s.wide > 3 * s.width ? s.wide : 3 * s.width))) &&
                 (g->scores = allocate(column * g->threads)) && (!prepare || prepare(&g->head));
    for (long l = 0; ready && l < s.layers; l++) {
        const float *const *own = tensors + 5 + 12 * l;
        Layer *layer = g->layers + l;
        *layer = (Layer){{own[0], own[1]}, {own[2], own[3]},
                         matrix(own + 4, s.width, 3 * s.width), matrix(own + 6, s.width, s.width),
                         matrix(own + 8, s.width, s.wide), matrix(own + 10, s.wide, s.width)};
        ready = !prepare || (prepare(&layer->qkv) && prepare(&layer->merge) &&
                             prepare(&layer->widen) && prepare(&layer->narrow));
    }
    if (!ready) gpt2_close(g);
    return ready ? g : NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

#define TIMED(place, ...)                               \
    do {                                                \
        double began = seconds ? now() : 0;             \
        __VA_ARGS__;                                    \
        if (seconds) seconds[place] += now() - began;   \
    } while (0)

#define EACH_TOKEN \
    _Pragma("omp parallel for num_threads(g->threads) if (count > 8)") for (long t = 0; t < count; t++)

static void normalise(Gpt2 *g, const float *hidden, Norm norm, long count) {
    long width = g->shape.width;
    EACH_TOKEN g->version->normalise(g->narrow + t * width, hidden + t * width, norm.gain, norm.bias,
                                     g->epsilon, width);
}

// From queries, keys and values in `wide` to `mixed`. The cache spares later tokens all earlier work.
static void attention(Gpt2 *g, long layer, long start, long count) {
    const Shape s = g->shape;
    const long size = s.width / s.heads;
#pragma omp parallel for num_threads(g->threads)
    for (long h = 0; h < s.heads; h++) {
        long own = (layer * s.heads + h) * s.positions * size;
        float *keys = g->keys + own, *values = g->values + own;
        for (long t = 0; t < count; t++) {
            const float *query = g->wide + t * 3 * s.width + h * size;
            memcpy(keys + (start + t) * size, query + s.width, sizeof(float) * size);
            memcpy(values + (start + t) * size, query + 2 * s.width, sizeof(float) * size);
            g->version->attend(g->mixed + t * s.width + h * size, query, keys, values, start + t + 1,
                               size, g->scores + omp_get_thread_num() * s.positions);
        }
    }
}

// Reads `count` tokens after the `start` that the cache holds, and gives the last one's logits.
void gpt2_forward(Gpt2 *g, const int32_t *ids, long start, long count, float *logits, double *seconds) {
    const Version *v = g->version;
    const long width = g->shape.width, wide = g->shape.wide;
    float *hidden = g->hidden, *narrow = g->narrow;
    TIMED(EMBED, for (long t = 0; t < count; t++) {
        memcpy(hidden + t * width, g->token_table + ids[t] * width, sizeof(float) * width);
        v->add(hidden + t * width, g->position_table + (start + t) * width, width);
    });
    for (long l = 0; l < g->shape.layers; l++) {
        const Layer *layer = g->layers + l;
        TIMED(NORM, normalise(g, hidden, layer->before_attention, count));
        TIMED(LINEAR, v->linear(g->wide, narrow, count, &layer->qkv, g->threads));
        TIMED(ATTENTION, attention(g, l, start, count));
        TIMED(LINEAR, v->linear(narrow, g->mixed, count, &layer->merge, g->threads));
        TIMED(ADD, EACH_TOKEN v->add(hidden + t * width, narrow + t * width, width));

        TIMED(NORM, normalise(g, hidden, layer->before_mlp, count));
        TIMED(LINEAR, v->linear(g->wide, narrow, count, &layer->widen, g->threads));
        TIMED(GELU, EACH_TOKEN v->gelu(g->wide + t * wide, wide));
        TIMED(LINEAR, v->linear(narrow, g->wide, count, &layer->narrow, g->threads));
        TIMED(ADD, EACH_TOKEN v->add(hidden + t * width, narrow + t * width, width));
    }
    TIMED(NORM, normalise(g, hidden + (count - 1) * width, g->last_norm, 1));
    TIMED(HEAD, v->linear(logits, narrow, 1, &g->head, g->threads));
}

// `count` times: takes the likeliest token of `logits`, and reads it, which renews them.
void gpt2_decode(Gpt2 *g, long start, long count, float *logits, int32_t *chosen) {
    for (long n = 0; n < count; n++) {
        float most = logits[0];
        chosen[n] = 0;
        for (int32_t id = 1; id < g->shape.vocabulary; id++)
            if (logits[id] > most) most = logits[id], chosen[n] = id;
        gpt2_forward(g, chosen + n, start + n, 1, logits, NULL);
    }
}
