// The short overloads, as MXNet, Caffe and tiny-dnn call them.
#include "convolution_case.h"
#include "thread_count.h"

int main() {
    const convolution_case c = make_case(square_layer(3, 16, 16, 24, 3, 1));
    const pthreadpool_t pool = pthreadpool_create(3);
    float *output = result_array(c.output_count), *grad_input = result_array(c.input_count);
    float *grad_kernel = result_array(c.kernel_count), *first_image = result_array(c.output_count / 3);
    nnp_profile profile = {};
    OK(nnp_initialize());
    OK_ON_THREADS(
        3, c.input, c.input_count,
        nnp_convolution_output(AUTO, 3, SHAPE(c.layer), c.input, c.kernel, c.bias, output, pool, &profile));
    OK_ON_THREADS(3, c.grad_output, c.output_count,
                  nnp_convolution_input_gradient(AUTO, 3, SHAPE(c.layer), c.grad_output, c.kernel, grad_input,
                                                 pool, nullptr));
    OK(nnp_convolution_kernel_gradient(AUTO, 3, SHAPE(c.layer), c.input, c.grad_output, grad_kernel, pool,
                                       nullptr));
    OK(nnp_convolution_inference(AUTO, nnp_convolution_transform_strategy_block_based, SHAPE(c.layer),
                                 c.layer.stride, c.input, c.kernel, c.bias, first_image, pool, nullptr));
    CHECK(profile.total > 0 && is_close(output, c.output, c.output_count, 3e-5));
    CHECK(is_close(grad_input, c.grad_input, c.input_count, 3e-5));
    CHECK(is_close(grad_kernel, c.grad_kernel, c.kernel_count, 3e-5));
    CHECK(is_close(first_image, c.output, c.output_count / 3, 3e-5));
    pthreadpool_destroy(pool);
}
