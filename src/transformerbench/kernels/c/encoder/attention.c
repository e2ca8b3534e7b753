// One head's attention over one row, in fp32.
#include "attention.h"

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
INLINE void softmax(const int vectors, Floats *scores, Floats *factors, const Head *head, long distance, long keys) {
    Floats most[QUERIES / LANES], totals[QUERIES / LANES] = {0};
    for (long key = 0; depends_on_distance(head) && key < keys; key++)
        UNROLLED for (int v = 0; v < vectors; v++)
            scores[key * vectors + v] = by_distance(head, scores[key * vectors + v], distance + v * LANES - key);
    UNROLLED for (int v = 0; v < vectors; v++) most[v] = scores[v];
    for (long key = 1; key < keys; key++)
        UNROLLED for (int v = 0; v < vectors; v++) most[v] = larger(most[v], scores[key * vectors + v]);
    for (long key = 0; key < keys; key++, scores += vectors)
        UNROLLED for (int v = 0; v < vectors; v++) {
            scores[v] = power_of_two(larger(all(LOWEST_EXPONENT), scores[v] - most[v]));
            totals[v] += scores[v];
        }
    UNROLLED for (int v = 0; v < vectors; v++) factors[v] = 1 / totals[v];
}

INLINE void attend_some(const int vectors, float *out, long stride, const Head *head, long first, long count,
                        float *scratch) {
    const long size = head->size, last = first + count - 1;
    const long start = first_key(head, first), seen = end_of_keys(head, last) - start;
    const float *keys = head->qkv + start * head->stride + size, *values = keys + size;
    Floats *columns = (Floats *)scratch, *scores = columns + size * vectors;  // (size or keys, vectors)
    Floats factors[QUERIES / LANES];
    read_queries(vectors, columns, head, first, last);
    for (long key = 0; key < seen; key += ROWS)
        multiply(vectors, scores + key * vectors, keys + key * head->stride, head->stride, 1, columns, size);
    softmax(vectors, scores, factors, head, first - start, seen);
    for (long i = 0; i < size; i += ROWS)
        multiply(vectors, columns + i * vectors, values + i, 1, head->stride, scores, seen);
    write_queries(vectors, out + first * stride, stride, columns, factors, size, count);
}

void attend(float *out, long stride, const Head *head, long queries, float *scratch) {
    for (long first = 0; first < queries; first += QUERIES) {
        const long count = least(QUERIES, queries - first);
        UNROLLED for (int vectors = 1; vectors <= QUERIES / LANES; vectors++)
            if (vectors == pieces(count, LANES)) attend_some(vectors, out, stride, head, first, count, scratch);
    }
}
