// Runs a layer of VGG on all CPUs, and shows where the time goes.
#include <nnpack.h>

#include <cstdio>
#include <vector>

int main() {
    const size_t channels = 256, side = 56;
    const std::vector<float> input(channels * side * side, 1), kernel(channels * channels * 9, 0.5f);
    std::vector<float> output(input.size());
    nnp_profile profile;

    nnp_initialize();
    const pthreadpool_t pool = pthreadpool_create(0);
    const nnp_status status = nnp_convolution_output(nnp_convolution_algorithm_auto, 1, channels, channels,
                                                     {side, side}, {1, 1, 1, 1}, {3, 3}, input.data(),
                                                     kernel.data(), nullptr, output.data(), pool, &profile);
    std::printf("%s on %zu threads: first output %.0f, in %.1f ms, of which %.1f ms multiplying\n",
                nnp_status_string(status), pthreadpool_get_threads_count(pool), output[0],
                profile.total * 1e3, profile.block_multiplication * 1e3);
    pthreadpool_destroy(pool);
    return status;
}
