// Runs the CUDA source on the CPU: one host thread for each thread of a block, and one block at
// a time, so that a static array can stand for shared memory.
#include <barrier>
#include <cstring>
#include <thread>
#include <utility>
#include <vector>

struct Index { int x; };
struct alignas(16) float4 { float x, y, z, w; };
static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static thread_local Index threadIdx, blockIdx, blockDim;
static std::barrier<> *block_barrier;

#define __global__
#define __shared__ static
#define __syncthreads() block_barrier->arrive_and_wait()
#include "feedforward.cu"

template <class... Types, size_t... places>
static void call(void (*kernel)(Types...), void **given, std::index_sequence<places...>) {
    kernel(*static_cast<Types *>(given[places])...);
}

template <class... Types>
static void run(void (*kernel)(Types...), int blocks, int threads, void **given) {
    std::barrier<> barrier(threads);
    block_barrier = &barrier;
    std::vector<std::jthread> team;
    for (int thread = 0; thread < threads; thread++)
        team.emplace_back([=] {
            for (int block = 0; block < blocks; block++) {
                threadIdx = {thread}, blockIdx = {block}, blockDim = {threads};
                call(kernel, given, std::index_sequence_for<Types...>());
                __syncthreads();
            }
        });
}

#define OFFER(kernel) \
    if (!std::strcmp(name, #kernel)) return run(kernel, blocks, threads, given), 0

extern "C" int launch(const char *name, int blocks, int threads, void **given) {
    OFFER(saxpy_plain);
    OFFER(saxpy_tiled);
    OFFER(multiply_plain);
    OFFER(add_bias);
    OFFER(relu);
    OFFER(layer_tiled);
    OFFER(layer_thin);
    return 1;
}
