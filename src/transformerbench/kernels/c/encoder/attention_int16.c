// Attention over a long row beside int8 layers. x86 multiplies 16-bit integers twice as fast as fp32.
//
// Keys go by in blocks that stay in the first-level cache, and the softmax follows them as in
// FlashAttention. Bytes would be faster still, but lose the many small weights of a long row.
#include "attention.h"

#if BITS == 8 && defined(PAIRS_OF_SHORTS)
#include <math.h>

#define VECTORS SHORT_VECTORS  // of queries
#define FEWEST_QUERIES 40      // with fewer, converting takes what it saves
#define WEIGHT_BITS 14
#define LARGEST_VALUE 1020     // times the largest weight and BLOCK_KEYS, it is below 2^31

typedef struct {
    const uint32_t *keys;    // (tokens, size / 2)
    const uint32_t *values;  // (tokens / 2, size): a word has two neighbouring tokens
    const float *value_scales;
    float key_scale, largest_key;
} Converted;

INLINE Words paired(Floats low, Floats high) { return ((Words)(low + ROUNDER) & 0xffff) | (Words)(high + ROUNDER) << 16; }

static Converted convert(const Head *head, float *scratch) {
    const long size = head->size, tokens = head->tokens, stride = head->stride, padded = tokens + SPARE_TOKENS;
    const float *keys = head->qkv + size, *values = keys + size;
    float *scales = scratch;
    uint32_t *key_words = (uint32_t *)scales + size, *value_words = key_words + padded * size / 2;
    Floats all_keys = all(1e-20f);
    for (long i = 0; i < size; i += LANES) {
        Floats of_keys = {0}, of_values = all(1e-20f), sum = {0};
        for (long t = 0; t < tokens; t++) {
            const Floats key = load(keys + t * stride + i), value = load(values + t * stride + i);
            of_keys = larger_magnitude(of_keys, key), of_values = larger_magnitude(of_values, value), sum += key + value;
        }
        all_keys = larger(all_keys, of_keys);
        store(scales + i, of_values / LARGEST_VALUE + sum * 0);  // a NaN stays one
        const Floats inverse = LARGEST_VALUE / of_values;
        for (long t = 0; t < tokens; t += 2) {
            const Floats second = load(values + least(t + 1, tokens - 1) * stride + i);
            store(value_words + t / 2 * size + i, (Floats)paired(load(values + t * stride + i) * inverse, second * inverse));
        }
    }
    const float limit = sqrtf(2e9f / size);
    float largest = 0;
    for (int lane = 0; lane < LANES; lane++) largest = largest > all_keys[lane] ? largest : all_keys[lane];
    for (long t = 0; t < padded; t++)
        for (long i = 0; i < size; i += 2 * LANES) {
            const float *key = keys + least(t, tokens - 1) * stride + i;
            store(key_words + (t * size + i) / 2, (Floats)paired(load(key) * (limit / largest), load(key + LANES) * (limit / largest)));
        }
    return (Converted){key_words, value_words, scales, largest / limit, limit};
}

// As attention.c's, on words that hold two numbers.
INLINE void multiply(Ints sums[ROWS][VECTORS], const uint32_t *numbers, long row_step, long step, const Words *from, long depth) {
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = (Ints){0};
    _Pragma("GCC unroll 4") for (long i = 0; i < depth; i++, numbers += step, from += VECTORS)
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = dot_shorts(sums[r][v], numbers[r * row_step] + (Words){0}, from[v]);
}

// Converts `columns` in place, in the order of the keys' words. Gives the scale of each query's scores.
INLINE void convert_queries(Floats *columns, Floats *scales, const Converted *c, long size) {
    for (int v = 0; v < VECTORS; v++) {
        Floats largest = all(1e-20f), sum = {0};
        for (long i = 0; i < size; i++) largest = larger_magnitude(largest, columns[i * VECTORS + v]), sum += columns[i * VECTORS + v];
        const Floats inverse = c->largest_key / largest;
        scales[v] = c->key_scale / inverse + sum * 0;
        for (long word = 0; word < size / 2; word++) {
            const Floats *low = columns + (word + word / LANES * LANES) * VECTORS + v;
            columns[word * VECTORS + v] = (Floats)paired(*low * inverse, low[LANES * VECTORS] * inverse);
        }
    }
}

static void score_block(Floats *scores, const Floats *queries, const Floats *scales, const uint32_t *keys, long count, long words) {
    for (long key = 0; key < count; key += ROWS) {
        Ints sums[ROWS][VECTORS];
        multiply(sums, keys + key * words, words, 1, (const Words *)queries, words);
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++) *scores++ = __builtin_convertvector(sums[r][v], Floats) * scales[v];
    }
}

// The first half of `scores` becomes the weights. `kept` is what remains of the earlier blocks' sums.
static void weigh_block(Floats *scores, long count, Floats *most, Floats *totals, Floats *kept) {
    Floats highest[2][VECTORS], shift[VECTORS], sums[VECTORS] = {0};
    UNROLLED for (int v = 0; v < VECTORS; v++) highest[0][v] = highest[1][v] = most[v], scores[count * VECTORS + v] = all(2 * UNSEEN);
    for (long key = 0; key < count; key += 2)
        UNROLLED for (int i = 0; i < 2 * VECTORS; i++)
            highest[i / VECTORS][i % VECTORS] = larger(highest[i / VECTORS][i % VECTORS], scores[key * VECTORS + i]);
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        const Floats now = larger(highest[0][v], highest[1][v]);
        kept[v] = power_of_two(larger(all(LOWEST_EXPONENT), most[v] - now));
        most[v] = now, shift[v] = now - WEIGHT_BITS;
    }
    for (long key = 0; key < count; key += 2)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const Floats low = power_of_two(larger(all(LOWEST_EXPONENT), scores[key * VECTORS + v] - shift[v]));
            const Floats high = power_of_two(larger(all(LOWEST_EXPONENT), scores[(key + 1) * VECTORS + v] - shift[v]));
            scores[key / 2 * VECTORS + v] = (Floats)paired(low, high);
            sums[v] += low + high;
        }
    UNROLLED for (int v = 0; v < VECTORS; v++) totals[v] = totals[v] * kept[v] + sums[v];
}

static void add_block(Floats *columns, const Floats *weights, const Floats *kept, const uint32_t *values, long pairs, long size) {
    for (long i = 0; i < size; i += ROWS) {
        Ints sums[ROWS][VECTORS];
        multiply(sums, values + i, 1, size, (const Words *)weights, pairs);
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++, columns++) *columns = *columns * kept[v] + __builtin_convertvector(sums[r][v], Floats);
    }
}

bool attend_in_int16(float *out, long stride, const Head *head, long queries, float *scratch) {
    const long size = head->size;
    if (queries < FEWEST_QUERIES || size % (2 * LANES)) return false;
    Floats *words = (Floats *)scratch, *columns = words + size * VECTORS, *scores = columns + size * VECTORS;
    const Converted c = convert(head, (float *)(scores + (BLOCK_KEYS + SPARE_TOKENS) * VECTORS));
    for (long first = 0; first < queries; first += VECTORS * LANES) {
        const long last = least(first + VECTORS * LANES, queries) - 1, end = end_of_keys(head, last);
        Floats scales[VECTORS], most[VECTORS], totals[VECTORS] = {0}, kept[VECTORS];
        read_queries(VECTORS, words, head, first, last);
        convert_queries(words, scales, &c, size);
        memset(columns, 0, sizeof(Floats) * size * VECTORS);
        UNROLLED for (int v = 0; v < VECTORS; v++) most[v] = all(UNSEEN);
        for (long start = first_key(head, first) / 2 * 2; start < end; start += BLOCK_KEYS) {
            const long count = least(BLOCK_KEYS, end - start);
            score_block(scores, words, scales, c.keys + start * size / 2, count, size / 2);
            for (long key = 0; depends_on_distance(head) && key < count; key++)
                UNROLLED for (int v = 0; v < VECTORS; v++)
                    scores[key * VECTORS + v] = by_distance(head, scores[key * VECTORS + v], first + v * LANES - start - key);
            weigh_block(scores, count, most, totals, kept);
            add_block(columns, scores, kept, c.values + start / 2 * size, pieces(count, 2), size);
        }
        for (long i = 0; i < size; i++)
            UNROLLED for (int v = 0; v < VECTORS; v++) columns[i * VECTORS + v] *= c.value_scales[i];
        UNROLLED for (int v = 0; v < VECTORS; v++) totals[v] = 1 / totals[v] + scales[v] * 0;
        write_queries(VECTORS, out + first * stride, stride, columns, totals, size, last + 1 - first);
    }
    return true;
}
#else
bool attend_in_int16(float *out, long stride, const Head *head, long queries, float *scratch) {
    (void)out, (void)stride, (void)head, (void)queries, (void)scratch;
    return false;
}
#endif
