/* Scalar stand-ins for the functions of Cadence's nnlib that generated code calls. HIFI is 4 or 5.
 *
 * They are stricter than the library, which checks little: they refuse what its guide forbids, and
 * what they do not model, such as channels first. They overwrite all the scratch that the library
 * may. They round as both of its builds do, and refuse a result on which those would differ. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "xa_nnlib_api.h"

#define REQUIRE(condition) do { if (!(condition)) return -1; } while (0)
#define ALIGNED(pointer, bytes) ((pointer) && (uintptr_t)(pointer) % (bytes) == 0)
#define WITHIN(x, low, high) ((low) <= (x) && (x) <= (high))
#define IMAGE height, width, channels
#define WINDOW window_height, window_width
#define MOVEMENT x_stride, y_stride, left, top, out_height, out_width

enum { CODES = -4, WEIGHTS = -5, BYTES = 8, CHANNELS_LAST = 0 };

typedef struct { const void *start; int bytes; } Span;
typedef struct { int height, width, channels, window_height, window_width,
                     x_stride, y_stride, left, top, out_height, out_width; } Windows;
typedef struct { const int *bias; int x_offset; const int *multipliers, *shifts; int y_offset; } Terms;

static int larger(int a, int b) { return a > b ? a : b; }
static int round_up(int x, int multiple) { return (x + multiple - 1) / multiple * multiple; }
static int clamp(int64_t x, int low, int high) { return x < low ? low : x > high ? high : (int)x; }

static bool apart(Span a, Span b)
{
    const uintptr_t first = (uintptr_t)a.start, second = (uintptr_t)b.start;
    return first + a.bytes <= second || second + b.bytes <= first;
}

/* The build with TFLITE_SINGLE_ROUNDING. */
static int64_t round_once(int32_t x, int32_t multiplier, int shift)
{
    return ((int64_t)x * multiplier * 2 + (1ll << (31 - shift))) >> (32 - shift);
}

/* The default build: a rounding high multiply, then a shift whose ties go away from zero. */
static int64_t round_twice(int32_t x, int32_t multiplier, int shift)
{
    const int right = larger(-shift, 0);
    const int64_t high = round_once((int32_t)((uint32_t)x << larger(shift, 0)), multiplier, 0);
    return right ? (high + (1 << (right - 1)) - (high < 0)) >> right : high;
}

/* Some of the default build's products negate the multiplier, and so send ties down. */
static int store(WORD8 *y, int32_t sum, const Terms *terms, int channel)
{
    const int multiplier = terms->multipliers[channel], shift = terms->shifts[channel];
    const int offset = terms->y_offset;
    REQUIRE(multiplier >= 0 && WITHIN(shift, -31, 30));
    sum += terms->bias[channel];
    *y = (WORD8)clamp(offset + round_once(sum, multiplier, shift), -128, 127);
    REQUIRE(*y == clamp(offset + round_twice(sum, multiplier, shift), -128, 127));
    REQUIRE(*y == clamp(offset - round_twice(sum, -multiplier, shift), -128, 127));
    return 0;
}

static bool are_valid(const Terms *terms, Span weights)
{
    for (int i = 0; i < weights.bytes; i++)
        if (((const WORD8 *)weights.start)[i] == -128)
            return false;
    return ALIGNED(weights.start, 8) && ALIGNED(terms->bias, 4) && ALIGNED(terms->multipliers, 4) &&
           ALIGNED(terms->shifts, 4) && WITHIN(terms->x_offset, -127, 128) &&
           WITHIN(terms->y_offset, -128, 127);
}

static int32_t dot(const WORD8 *x, int x_offset, const WORD8 *weights, int count)
{
    int32_t sum = 0;
    for (int i = 0; i < count; i++)
        sum += (x[i] + x_offset) * weights[i];
    return sum;
}

/* Checks a call with windows and `filters` output channels, and overwrites its scratch. */
static int begin(const Windows *w, WORD8 *y, const WORD8 *x, int filters, void *scratch, int bytes)
{
    const Span input = {x, w->height * w->width * w->channels}, room = {scratch, bytes};
    const Span output = {y, w->out_height * w->out_width * filters};
    REQUIRE(WITHIN(w->window_height, 1, w->height) && WITHIN(w->window_width, 1, w->width));
    REQUIRE(w->channels > 0 && filters > 0 && w->out_height > 0 && w->out_width > 0);
    REQUIRE(w->x_stride > 0 && w->y_stride > 0 && w->left >= 0 && w->top >= 0);
    REQUIRE(x && y && bytes > 0 && ALIGNED(scratch, HIFI == 5 ? 16 : 8));
    REQUIRE(apart(output, input) && apart(room, input) && apart(room, output));
    memset(scratch, 0x5A, bytes);
    return 0;
}

/* Returns the input pixel under one tap of an output pixel's window, or nothing for padding. */
static const WORD8 *pixel_at(const Windows *w, const WORD8 *x, int pixel, int tap)
{
    const int row = pixel / w->out_width * w->y_stride + tap / w->window_width - w->top;
    const int column = pixel % w->out_width * w->x_stride + tap % w->window_width - w->left;
    const bool is_inside = WITHIN(row, 0, w->height - 1) && WITHIN(column, 0, w->width - 1);
    return is_inside ? x + (row * w->width + column) * w->channels : 0;
}

int xa_nn_matmul_per_chan_sym8sxasym8s_asym8s(
    WORD8 *y, const WORD8 *weights, const WORD8 *x, const int *bias, int filters, int depth,
    int filter_pitch, int rows, int x_pitch, int y_pitch, int y_step, int x_offset,
    const int *multipliers, const int *shifts, int y_offset)
{
    const Terms terms = {bias, x_offset, multipliers, shifts, y_offset};
    const Span output = {y, (rows - 1) * y_pitch + (filters - 1) * y_step + 1};
    REQUIRE(x && y && filters > 0 && WITHIN(depth, 1, filter_pitch) && rows > 0);
    REQUIRE(x_pitch > 0 && y_pitch > 0 && y_step > 0);
    REQUIRE(are_valid(&terms, (Span){weights, (filters - 1) * filter_pitch + depth}));
    REQUIRE(apart(output, (Span){x, (rows - 1) * x_pitch + depth}));
    for (int row = 0; row < rows; row++) {
        for (int filter = 0; filter < filters; filter++) {
            const int32_t sum = dot(x + row * x_pitch, x_offset, weights + filter * filter_pitch, depth);
            REQUIRE(store(y + row * y_pitch + filter * y_step, sum, &terms, filter) == 0);
        }
    }
    return 0;
}

int xa_nn_conv2d_std_getsize(
    NNLIB_IMAGE, NNLIB_WINDOW, int filter_channels, int y_stride, int top, int x_stride, int left,
    int out_height, int out_width, int filters, int x_format, int weight_format, int y_dilation,
    int x_dilation, int y_layout)
{
    REQUIRE(filter_channels == channels && x_format == CODES && weight_format == WEIGHTS);
    REQUIRE(y_dilation == 1 && x_dilation == 1 && y_layout == CHANNELS_LAST);
    const bool is_turned = height == 1 && window_height == 1 && out_height == 1;
    const int rows = is_turned ? larger(left + width, (out_width - 1) * x_stride + window_width)
                               : larger(top + height, (out_height - 1) * y_stride + window_height);
    const int padded = HIFI == 4 ? round_up(channels, 4) : channels;
    const int row = (is_turned ? 1 : window_width) * padded;
    int column = rows * row;
    while (column % 16)
        column += row;
    const int copied = padded == channels ? 0 : window_height * window_width * padded * filters;
    return (HIFI == 4 ? 40 : 48) + column + round_up(copied, 8);
}

int xa_nn_conv2d_std_per_chan_sym8sxasym8s(
    WORD8 *y, const WORD8 *x, const WORD8 *weights, const int *bias, NNLIB_IMAGE, NNLIB_WINDOW,
    int filters, NNLIB_MOVEMENT, int x_offset, int *multipliers, int *shifts, int y_offset,
    int y_layout, void *scratch)
{
    const Windows w = {IMAGE, WINDOW, MOVEMENT};
    const Terms terms = {bias, x_offset, multipliers, shifts, y_offset};
    const int taps = window_height * window_width;
    const int bytes = xa_nn_conv2d_std_getsize(IMAGE, WINDOW, channels, y_stride, top, x_stride, left,
        out_height, out_width, filters, CODES, WEIGHTS, 1, 1, y_layout);
    REQUIRE(begin(&w, y, x, filters, scratch, bytes) == 0);
    REQUIRE(are_valid(&terms, (Span){weights, filters * taps * channels}));
    for (int pixel = 0; pixel < out_height * out_width; pixel++) {
        for (int filter = 0; filter < filters; filter++) {
            int32_t sum = 0;
            for (int tap = 0; tap < taps; tap++) {
                const WORD8 *under = pixel_at(&w, x, pixel, tap);
                if (under)
                    sum += dot(under, x_offset, weights + (filter * taps + tap) * channels, channels);
            }
            REQUIRE(store(y++, sum, &terms, filter) == 0);
        }
    }
    return 0;
}

int xa_nn_conv2d_depthwise_getsize(
    NNLIB_IMAGE, NNLIB_WINDOW, int repeats, NNLIB_MOVEMENT, int x_format, int x_layout)
{
    REQUIRE(repeats == 1 && channels > 1 && x_format == CODES && x_layout == CHANNELS_LAST);
    REQUIRE(width > 0 && out_width > 0 && x_stride > 0 && left >= 0);
    const int rows = larger(top + height, (out_height - 1) * y_stride + window_height);
    const int column = rows * window_width * round_up(channels, HIFI == 4 ? 4 : 16);
    const int taps = window_height * window_width;
    if (HIFI == 4)
        return 32 + round_up(column, 8) + round_up(4 * taps, 8);
    int for_3x3 = 96 + 2 * round_up(4 * channels, 16) + round_up(12 * channels, 16);
    for_3x3 += round_up(3 * channels, 16) + round_up(9 * channels, 16) + 16 * channels;
    return larger(for_3x3, 32 + column + taps * round_up(channels, 16));
}

int xa_nn_conv2d_depthwise_per_chan_sym8sxasym8s(
    WORD8 *y, const WORD8 *weights, const WORD8 *x, const int *bias, NNLIB_IMAGE, NNLIB_WINDOW,
    int repeats, NNLIB_MOVEMENT, int x_offset, const int *multipliers, const int *shifts,
    int y_offset, int x_layout, int y_layout, void *scratch)
{
    const Windows w = {IMAGE, WINDOW, MOVEMENT};
    const Terms terms = {bias, x_offset, multipliers, shifts, y_offset};
    const int taps = window_height * window_width;
    const int bytes = xa_nn_conv2d_depthwise_getsize(IMAGE, WINDOW, repeats, MOVEMENT, CODES, x_layout);
    REQUIRE(begin(&w, y, x, channels, scratch, bytes) == 0 && y_layout == CHANNELS_LAST);
    REQUIRE(are_valid(&terms, (Span){weights, taps * channels}) && ALIGNED(x, 8) && ALIGNED(y, 8));
    REQUIRE(x_stride <= window_width && y_stride <= window_height);
    for (int pixel = 0; pixel < out_height * out_width; pixel++) {
        for (int channel = 0; channel < channels; channel++) {
            int32_t sum = 0;
            for (int tap = 0; tap < taps; tap++) {
                const WORD8 *under = pixel_at(&w, x, pixel, tap);
                if (under)
                    sum += (under[channel] + x_offset) * weights[tap * channels + channel];
            }
            REQUIRE(store(y++, sum, &terms, channel) == 0);
        }
    }
    return 0;
}

int xa_nn_maxpool_getsize(
    int channels, int x_format, int y_format, int height, int width, NNLIB_WINDOW, NNLIB_MOVEMENT,
    int x_layout, int y_layout)
{
    REQUIRE(channels > 1 && x_format == BYTES && y_format == BYTES);
    REQUIRE(x_layout == CHANNELS_LAST && y_layout == CHANNELS_LAST);
    REQUIRE(height > 0 && window_height > 0 && out_height > 0 && y_stride > 0 && top >= 0);
    if (HIFI == 4)
        return round_up(2 * channels * width, 8) + round_up(2 * channels, 8);
    const int padded = larger(left + width, (out_width - 1) * x_stride + window_width);
    return round_up(channels * (2 * padded - left - width + round_up(left, 8) + window_width), 8);
}

int xa_nn_maxpool_8(
    WORD8 *y, const WORD8 *x, NNLIB_IMAGE, NNLIB_WINDOW, NNLIB_MOVEMENT, int x_layout, int y_layout,
    void *scratch)
{
    const Windows w = {IMAGE, WINDOW, MOVEMENT};
    const int bytes = xa_nn_maxpool_getsize(
        channels, BYTES, BYTES, height, width, WINDOW, MOVEMENT, x_layout, y_layout);
    REQUIRE(begin(&w, y, x, channels, scratch, bytes) == 0);
    for (int pixel = 0; pixel < out_height * out_width; pixel++, y += channels) {
        memset(y, -128, channels);
        for (int tap = 0; tap < window_height * window_width; tap++) {
            const WORD8 *under = pixel_at(&w, x, pixel, tap);
            for (int channel = 0; under && channel < channels; channel++)
                y[channel] = (WORD8)larger(y[channel], under[channel]);
        }
    }
    return 0;
}

/* This one alone may work in place. */
int xa_nn_vec_activation_min_max_8_8(WORD8 *y, const WORD8 *x, int low, int high, int count)
{
    REQUIRE(x && y && count > 0 && WITHIN(low, -128, high) && high <= 127);
    REQUIRE(x == y || apart((Span){y, count}, (Span){x, count}));
    for (int i = 0; i < count; i++)
        y[i] = (WORD8)clamp(x[i], low, high);
    return 0;
}

int xa_nn_elm_add_asym8sxasym8s_asym8s(
    WORD8 *y, int y_offset, int y_shift, int y_multiplier, int low, int high,
    const WORD8 *a, int a_offset, int a_shift, int a_multiplier,
    const WORD8 *b, int b_offset, int b_shift, int b_multiplier, int lift, int count)
{
    REQUIRE(y && a && b && count > 0 && WITHIN(low, -128, high) && high <= 127);
    REQUIRE(WITHIN(y_offset, -128, 127) && WITHIN(a_offset, -127, 128) && WITHIN(b_offset, -127, 128));
    REQUIRE(WITHIN(y_shift, -31, 0) && WITHIN(a_shift, -31, 0) && WITHIN(b_shift, -31, 0));
    REQUIRE(WITHIN(lift, 0, 22));
    REQUIRE(apart((Span){y, count}, (Span){a, count}) && apart((Span){y, count}, (Span){b, count}));
    for (int i = 0; i < count; i++) {
        const int32_t first = (a[i] + a_offset) * (1 << lift), second = (b[i] + b_offset) * (1 << lift);
#define ADDED(round) clamp(y_offset + round((int32_t)(round(first, a_multiplier, a_shift) + \
    round(second, b_multiplier, b_shift)), y_multiplier, y_shift), low, high)
        y[i] = (WORD8)ADDED(round_once);
        REQUIRE(y[i] == ADDED(round_twice));
    }
    return 0;
}
