// SAXPY and a fully connected layer in CUDA C, plainly and then with care.
// Matrices are row by row: in (rows, inputs), weights (outputs, inputs), out (rows, outputs).

// ---- Plain: one thread for each result, and one kernel for each operation.

extern "C" __global__ void saxpy_plain(float *out, float a, const float *x, const float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = a * x[i] + y[i];
}

// Neighbouring threads read weights that lie a whole row apart, and no value is shared.
extern "C" __global__ void multiply_plain(float *out, const float *in, const float *weights, int rows,
                                          int inputs, int outputs) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows * outputs) return;
    int row = i / outputs, output = i % outputs;
    float sum = 0;
    for (int k = 0; k < inputs; k++) sum += in[row * inputs + k] * weights[output * inputs + k];
    out[i] = sum;
}

extern "C" __global__ void add_bias(float *out, const float *bias, int count, int outputs) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] += bias[i % outputs];
}

extern "C" __global__ void relu(float *values, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count && values[i] < 0) values[i] = 0;
}

// ---- Tiled and fused.

// No number is used twice, so there is nothing to tile. But one load can fetch four.
extern "C" __global__ void saxpy_tiled(float *out, float a, const float *x, const float *y, int count) {
    int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i + 4 <= count) {
        float4 p = *(const float4 *)(x + i), q = *(const float4 *)(y + i);
        *(float4 *)(out + i) = make_float4(a * p.x + q.x, a * p.y + q.y, a * p.z + q.z, a * p.w + q.w);
    } else {
        for (; i < count; i++) out[i] = a * x[i] + y[i];
    }
}

#define SIDE 16             // a block has SIDE * SIDE threads
#define EACH 4              // and each of them EACH * EACH sums, in registers
#define TILE (SIDE * EACH)  // rows and outputs of a block

// A block copies a slice of both matrices to shared memory, where each value serves TILE sums.
// The bias and the ReLU come before the only write, which saves two launches and two trips.
extern "C" __global__ void layer_tiled(float *out, const float *in, const float *weights,
                                       const float *bias, int rows, int inputs, int outputs, int rectify) {
    // The extra column spreads a column's values over the memory's banks.
    __shared__ float in_slice[SIDE][TILE + 1], weight_slice[SIDE][TILE + 1];
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE, across = (outputs + TILE - 1) / TILE;
    int first_row = blockIdx.x / across * TILE, first_output = blockIdx.x % across * TILE;
    float sums[EACH][EACH] = {};
    for (int first = 0; first < inputs; first += SIDE) {
        for (int n = y; n < TILE; n += SIDE) {  // neighbouring threads read neighbouring inputs
            int k = first + x, row = first_row + n, output = first_output + n;
            in_slice[x][n] = k < inputs && row < rows ? in[row * inputs + k] : 0;
            weight_slice[x][n] = k < inputs && output < outputs ? weights[output * inputs + k] : 0;
        }
        __syncthreads();  // until the slices are whole
        for (int k = 0; k < SIDE; k++)
            for (int r = 0; r < EACH; r++)
                for (int o = 0; o < EACH; o++)
                    sums[r][o] += in_slice[k][y + r * SIDE] * weight_slice[k][x + o * SIDE];
        __syncthreads();  // until nobody needs them
    }
    for (int r = 0; r < EACH; r++)
        for (int o = 0; o < EACH; o++) {
            int row = first_row + y + r * SIDE, output = first_output + x + o * SIDE;
            if (row >= rows || output >= outputs) continue;
            float value = sums[r][o] + bias[output];
            out[row * outputs + output] = rectify && value < 0 ? 0 : value;
        }
}

#define GROUP 32  // threads that share one sum

// With few rows or outputs, tiles would be mostly empty, and too few to fill the GPU. So here the
// threads of a group each take a part of one sum's inputs.
extern "C" __global__ void layer_thin(float *out, const float *in, const float *weights,
                                      const float *bias, int rows, int inputs, int outputs, int rectify) {
    __shared__ float parts[SIDE * SIDE];
    int i = blockIdx.x * (SIDE * SIDE / GROUP) + threadIdx.x / GROUP, member = threadIdx.x % GROUP;
    int row = i / outputs, output = i % outputs;
    float sum = 0;
    for (int k = member; row < rows && k < inputs; k += GROUP)
        sum += in[row * inputs + k] * weights[output * inputs + k];
    parts[threadIdx.x] = sum;
    __syncthreads();
    if (member || row >= rows) return;
    for (int other = 1; other < GROUP; other++) sum += parts[threadIdx.x + other];
    sum += bias[output];
    out[i] = rectify && sum < 0 ? 0 : sum;
}
