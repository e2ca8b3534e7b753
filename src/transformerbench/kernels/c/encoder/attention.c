// One head's attention over one row, in fp32.
//
// Each lane holds one query. The softmax then needs no sum across lanes, and no key needs a mask.
#include "encoder.h"

#define ROWS ATTENTION_ROWS
#define LOWEST_EXPONENT -60  // a smaller weight adds nothing, and could be a slow denormal number

// to[r] is the sum over i of numbers[r * row_step + i * step] times from[i], for ROWS rows.
// `vectors` is a constant wherever this is inlined, so the loops over it vanish.
INLINE void multiply(const int vectors, Floats *to, const float *numbers, long row_step, long step,
                     const Floats *from, long depth) {
    Floats sums[ROWS][QUERIES / LANES] = {0};
    for (long i = 0; i < depth; i++, numbers += step, from += vectors)
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += numbers[r * row_step] * from[v];
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < vectors; v++) to[r * vectors + v] = sums[r][v];
}

// Leaves the weights unnormalised, and gives the factor that each query's result needs.
INLINE void softmax(const int vectors, Floats *scores, Floats *factors, const Head *head, long first) {
    Floats most[QUERIES / LANES], totals[QUERIES / LANES] = {0};
    for (long key = 0; head->distance_bias && key < head->tokens; key++)
        UNROLLED for (int v = 0; v < vectors; v++)
            scores[key * vectors + v] += load(head->distance_bias + first + v * LANES - key);
    UNROLLED for (int v = 0; v < vectors; v++) most[v] = scores[v];
    for (long key = 1; key < head->tokens; key++)
        UNROLLED for (int v = 0; v < vectors; v++) most[v] = larger(most[v], scores[key * vectors + v]);
    for (long key = 0; key < head->tokens; key++, scores += vectors)
        UNROLLED for (int v = 0; v < vectors; v++) {
            scores[v] = power_of_two(larger(all(LOWEST_EXPONENT), scores[v] - most[v]));
            totals[v] += scores[v];
        }
    UNROLLED for (int v = 0; v < vectors; v++) factors[v] = 1 / totals[v];
}

INLINE void attend_some(const int vectors, float *out, long stride, const Head *head, long first, long count,
                        float *scratch) {
    const long size = head->size, last = first + count - 1;
    const float *keys = head->qkv + size, *values = keys + size;
    Floats *columns = (Floats *)scratch, *scores = columns + size * vectors;  // (size or keys, vectors)
    Floats square[LANES], factors[QUERIES / LANES];
    for (long v = 0; v < vectors; v++)
        for (long i = 0; i < size; i += LANES) {
            UNROLLED for (int q = 0; q < LANES; q++)
                square[q] = load(head->qkv + least(first + v * LANES + q, last) * head->stride + i);
            transpose(square);
            UNROLLED for (int j = 0; j < LANES; j++) columns[(i + j) * vectors + v] = square[j];
        }
    for (long key = 0; key < head->tokens; key += ROWS)
        multiply(vectors, scores + key * vectors, keys + key * head->stride, head->stride, 1, columns, size);
    softmax(vectors, scores, factors, head, first);
    for (long i = 0; i < size; i += ROWS)
        multiply(vectors, columns + i * vectors, values + i, 1, head->stride, scores, head->tokens);
    for (long v = 0; v < vectors; v++)
        for (long i = 0; i < size; i += LANES) {
            UNROLLED for (int j = 0; j < LANES; j++) square[j] = columns[(i + j) * vectors + v] * factors[v];
            transpose(square);
            UNROLLED for (int q = 0; q < LANES; q++)
                if (v * LANES + q < count) store(out + (first + v * LANES + q) * stride + i, square[q]);
        }
}

void attend(float *out, long stride, const Head *head, long queries, float *scratch) {
    for (long first = 0; first < queries; first += QUERIES) {
        const long count = least(QUERIES, queries - first);
        UNROLLED for (int vectors = 1; vectors <= QUERIES / LANES; vectors++)
            if (vectors == pieces(count, LANES)) attend_some(vectors, out, stride, head, first, count, scratch);
    }
}
