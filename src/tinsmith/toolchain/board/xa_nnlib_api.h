/* Declares the stand-ins for Cadence's nnlib, under the name of its header. Each has the name and
 * the types of the library's function, and gives -1 for arguments that break the library's rules. */
#ifndef NNLIB_STAND_INS_H
#define NNLIB_STAND_INS_H

typedef signed char WORD8;
typedef int WORD32;

#define NNLIB_IMAGE int height, int width, int channels
#define NNLIB_WINDOW int window_height, int window_width
#define NNLIB_MOVEMENT int x_stride, int y_stride, int left, int top, int out_height, int out_width

int xa_nn_matmul_per_chan_sym8sxasym8s_asym8s(
    WORD8 *y, const WORD8 *weights, const WORD8 *x, const int *bias, int filters, int depth,
    int filter_pitch, int rows, int x_pitch, int y_pitch, int y_step, int x_offset,
    const int *multipliers, const int *shifts, int y_offset);

int xa_nn_conv2d_std_getsize(
    NNLIB_IMAGE, NNLIB_WINDOW, int filter_channels, int y_stride, int top, int x_stride, int left,
    int out_height, int out_width, int filters, int x_format, int weight_format, int y_dilation,
    int x_dilation, int y_layout);
int xa_nn_conv2d_std_per_chan_sym8sxasym8s(
    WORD8 *y, const WORD8 *x, const WORD8 *weights, const int *bias, NNLIB_IMAGE, NNLIB_WINDOW,
    int filters, NNLIB_MOVEMENT, int x_offset, int *multipliers, int *shifts, int y_offset,
    int y_layout, void *scratch);

int xa_nn_conv2d_depthwise_getsize(
    NNLIB_IMAGE, NNLIB_WINDOW, int repeats, NNLIB_MOVEMENT, int x_format, int x_layout);
int xa_nn_conv2d_depthwise_per_chan_sym8sxasym8s(
    WORD8 *y, const WORD8 *weights, const WORD8 *x, const int *bias, NNLIB_IMAGE, NNLIB_WINDOW,
    int repeats, NNLIB_MOVEMENT, int x_offset, const int *multipliers, const int *shifts,
    int y_offset, int x_layout, int y_layout, void *scratch);

int xa_nn_maxpool_getsize(
    int channels, int x_format, int y_format, int height, int width, NNLIB_WINDOW, NNLIB_MOVEMENT,
    int x_layout, int y_layout);
int xa_nn_maxpool_8(
    WORD8 *y, const WORD8 *x, NNLIB_IMAGE, NNLIB_WINDOW, NNLIB_MOVEMENT, int x_layout, int y_layout,
    void *scratch);

int xa_nn_vec_activation_min_max_8_8(WORD8 *y, const WORD8 *x, int low, int high, int count);
int xa_nn_elm_add_asym8sxasym8s_asym8s(
    WORD8 *y, int y_offset, int y_shift, int y_multiplier, int low, int high,
    const WORD8 *a, int a_offset, int a_shift, int a_multiplier,
    const WORD8 *b, int b_offset, int b_shift, int b_multiplier, int lift, int count);

#endif
