// SAXPY and a fully connected network on the CPU, from the same kernels as GPT-2.
#include <stdlib.h>

#include "kernels.h"
#include "vector.h"

void saxpy_plain(float *out, float a, const float *x, const float *y, long count, int threads) {
    (void)threads;
    for (long i = 0; i < count; i++) out[i] = a * x[i] + y[i];
}

static void saxpy_vectors(float *out, float a, const float *x, const float *y, long count) {
    for (long i = 0, left = count; left > 0; i += LANES, left -= LANES)
        store_some(out + i, a * load_some(x + i, left) + load_some(y + i, left), left);
}

// No number is used twice, so there is nothing to tile: this adds vectors and threads.
void saxpy_tiled(float *out, float a, const float *x, const float *y, long count, int threads) {
    enum { PIECE = 16384 };
    if (count <= 2 * PIECE) {
        saxpy_vectors(out, a, x, y, count);
        return;
    }
#pragma omp parallel for num_threads(threads)
    for (long i = 0; i < count; i += PIECE) saxpy_vectors(out + i, a, x + i, y + i, least(PIECE, count - i));
}

typedef struct {
    const Version *version;
    int threads;
    long count;
    Matrix layers[];
} Network;

void network_close(Network *network) {
    for (long l = 0; l < network->count; l++) release(network->layers + l);
    free(network);
}

// `sizes` has one more than `count`. `tensors` has each layer's weights and bias, and must outlive it.
Network *network_open(const char *version, long count, const long *sizes, const float *const *tensors,
                      int threads) {
    Network *network = allocate(sizeof *network + count * sizeof(Matrix));
    if (!network) return NULL;
    network->version = find_version(version), network->threads = threads, network->count = count;
    for (long l = 0; l < count; l++) {
        network->layers[l] = (Matrix){
            .inputs = sizes[l], .outputs = sizes[l + 1], .rows = tensors[2 * l], .bias = tensors[2 * l + 1]};
        if (network->version->prepare && !network->version->prepare(network->layers + l)) {
            network_close(network);
            return NULL;
        }
    }
    return network;
}

static void relu(float *values, long count, bool plain) {
    for (long i = 0; plain && i < count; i++) values[i] = values[i] > 0 ? values[i] : 0;
    for (long i = 0; !plain && i < count; i += LANES) {
        Floats x = load_some(values + i, count - i);
        store_some(values + i, choose(x > all(0), x, all(0)), count - i);
    }
}

// `activations` has one array (rows, size) for the input, and one for each layer's output.
void network_run(const Network *network, float *const *activations, long rows) {
    for (long l = 0; l < network->count; l++) {
        const Matrix *layer = network->layers + l;
        network->version->linear(activations[l + 1], activations[l], rows, layer, network->threads);
        if (l + 1 < network->count) relu(activations[l + 1], rows * layer->outputs, network->version == &SCALAR);
    }
}
