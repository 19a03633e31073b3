/* Checks the model on the board, then has it name three signals. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "waves.h"

enum { SQUARE, TRIANGLE, NOISE, SHAPES };
static const char *const names[SHAPES] = {"square", "triangle", "noise"};

static _Alignas(WAVES_ARENA_ALIGN) unsigned char arena[WAVES_ARENA_BYTES];

/* Stands in for a sensor. */
static float measure(int shape, int time)
{
    const float phase = (float)(time % 16) / 16;
    switch (shape) {
    case SQUARE: return phase < 0.5f ? 1 : -1;
    case TRIANGLE: return 4 * fabsf(phase - 0.5f) - 1;
    default: return (float)(rand() % 201 - 100) / 100;
    }
}

static int8_t quantize(float value)
{
    const long code = lrintf(value / WAVES_INPUT_0_SCALE) + WAVES_INPUT_0_ZERO_POINT;
    return (int8_t)(code < -128 ? -128 : code > 127 ? 127 : code);
}

static int classify(int shape)
{
    int8_t *input = waves_input_0(arena);
    for (int time = 0; time < WAVES_INPUT_0_BYTES; ++time)
        input[time] = quantize(measure(shape, time));
    if (waves_run(arena) != 0)
        abort();
    const int8_t *scores = waves_output_0(arena);
    int best = 0;
    for (int other = 1; other < SHAPES; ++other)
        best = scores[other] > scores[best] ? other : best;
    return best;
}

int main(void)
{
    if (waves_self_test(arena) != 0) {
        puts("The self-test failed.");
        return 1;
    }
    puts("The self-test passed.");
    waves_init(arena);
    for (int shape = 0; shape < SHAPES; ++shape)
        printf("Given %s, the model says %s.\n", names[shape], names[classify(shape)]);
    return 0;
}
