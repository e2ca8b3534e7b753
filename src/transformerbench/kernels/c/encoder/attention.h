// What both versions of attention share.
//
// Each lane holds one query. The softmax then needs no sum across lanes, and no key needs a mask.
#pragma once

#include "encoder.h"

#define ROWS ATTENTION_ROWS
#define LOWEST_EXPONENT -60  // a smaller weight adds nothing, and could be a slow denormal number
#define UNSEEN -1e30f        // the score of a key outside the window

// The keys that any of the queries from `first` to `last` sees.
INLINE long first_key(const Head *head, long first) { return head->window ? greatest(0, first - head->window) : 0; }
INLINE long end_of_keys(const Head *head, long last) {
    return head->window ? least(head->tokens, last + head->window + 1) : head->tokens;
}

INLINE bool depends_on_distance(const Head *head) { return head->distance_bias || head->window; }

// `distance` is the first lane's query less the key.
INLINE Floats by_distance(const Head *head, Floats scores, long distance) {
    static const float lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (head->distance_bias) return scores + load(head->distance_bias + distance);
    return choose(magnitude(load(lanes) + (float)distance) > all(head->window), all(UNSEEN), scores);
}

// `columns` is (size, vectors). Each query's are scaled by its factor.
INLINE void write_queries(const int vectors, float *out, long stride, const Floats *columns, const Floats *factors,
                          long size, long count) {
    Floats square[LANES];
    for (long v = 0; v < vectors; v++)
        for (long i = 0; i < size; i += LANES) {
            UNROLLED for (int j = 0; j < LANES; j++) square[j] = columns[(i + j) * vectors + v] * factors[v];
            transpose(square);
            UNROLLED for (int q = 0; q < LANES; q++)
                if (v * LANES + q < count) store(out + (v * LANES + q) * stride + i, square[q]);
        }
}

// The queries from `first` as `columns`. Spare lanes repeat the `last`.
INLINE void read_queries(const int vectors, Floats *columns, const Head *head, long first, long last) {
    Floats square[LANES];
    for (long v = 0; v < vectors; v++)
        for (long i = 0; i < head->size; i += LANES) {
            UNROLLED for (int q = 0; q < LANES; q++)
                square[q] = load(head->qkv + least(first + v * LANES + q, last) * head->stride + i);
            transpose(square);
            UNROLLED for (int j = 0; j < LANES; j++) columns[(i + j) * vectors + v] = square[j];
        }
}
