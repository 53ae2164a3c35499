/* Finds the vertical edges of a small image. */
#include <nnpack.h>
#include <stdio.h>

enum { WIDTH = 8, HEIGHT = 4 };

int main(void) {
    const struct nnp_size size = {WIDTH, HEIGHT}, kernel_size = {3, 3};
    const struct nnp_padding padding = {1, 1, 1, 1};
    const float sobel[3][3] = {{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}};
    float image[HEIGHT][WIDTH] = {{0}}, edges[HEIGHT][WIDTH];
    for (int y = 0; y < HEIGHT; y++) image[y][3] = image[y][4] = 1;

    nnp_initialize();
    enum nnp_status status = nnp_convolution_output(
        nnp_convolution_algorithm_auto, 1, 1, 1, size, padding, kernel_size, *image, *sobel,
        /* bias */ NULL, *edges, /* workspace */ NULL, NULL, nnp_activation_identity, NULL,
        /* pool */ NULL, /* profile */ NULL);
    printf("libnnpack %s on %s: %s\n", nnp_version(), nnp_isa(), nnp_status_string(status));
    if (status != nnp_status_success) return 1;
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) printf("%4.0f%s", edges[y][x], x + 1 < WIDTH ? "" : "\n");
    return 0;
}
