#include "tile.h"

// `tokens` is a constant wherever this is inlined, so the loops over it vanish.
INLINE void multiply_tile(const int tokens, Tile tile) {
    Sums sums[TILE_TOKENS][PANEL_VECTORS];
    UNROLLED for (int t = 0; t < tokens; t++)
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++)
            sums[t][v] = BITS == 8 ? (Sums)load_words(tile.weights + v * LANES) : (Sums){0};
    const uint32_t *weights = tile.weights + (BITS == 8) * PANEL;
    for (long w = 0; w < WORDS; w++, weights += PANEL, tile.ahead += tile.step) {
        __builtin_prefetch((const void *)tile.ahead, 0, 2);
        __builtin_prefetch((const void *)(tile.ahead + tile.step / 2), 0, 2);
        Words row[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) row[v] = load_words(weights + v * LANES);
        UNROLLED for (int t = 0; t < tokens; t++) {
            Words input = tile.inputs[t * WORDS + w] + (Words){0};
            UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) sums[t][v] = dot(sums[t][v], input, row[v]);
        }
    }
    UNROLLED for (int t = 0; t < tokens; t++) {
        const float scale = BITS == 8 ? tile.scales[t] : 1;
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
            Floats before = load(tile.before + t * tile.stride_before + v * LANES);
            store(tile.sums + t * tile.stride + v * LANES, __builtin_convertvector(sums[t][v], Floats) * scale + before);
        }
    }
}

// Each size is a function of its own, or GCC would keep the sums in memory, at half the speed.
#define TILE_OF(tokens) \
    static void tile_##tokens(const Tile *tile) { multiply_tile(tokens, *tile); }
TILE_OF(1)
TILE_OF(2)
TILE_OF(3)
TILE_OF(4)
TILE_OF(5)
TILE_OF(6)

void (*const TILES[TILE_TOKENS])(const Tile *) = {tile_1, tile_2, tile_3, tile_4, tile_5, tile_6};
