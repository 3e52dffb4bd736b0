/* Convolutions and linear layers on int8, four pixels at a time. */
#pragma once
#include "channel.h"
#include "dot.h"

/* How an ADD brings one operand, or its result, to another grid. */
typedef struct {
  int32_t zero, multiplier, shift;
} qs_grid;

typedef struct {
  qs_grid own, other, sum;
  int32_t low, high;
} qs_add_shape;

QS_INLINE int32_t qs_addend(const qs_grid *grid, int32_t x) {
  return qs_shift_right(qs_multiply_high((x - grid->zero) * ((int32_t)1 << 20), grid->multiplier), -grid->shift);
}

/* No shift is positive. */
QS_KERNEL void qs_add_int8(const qs_add_shape *given, const int8_t *own, const int8_t *other, int32_t count, int8_t *y) {
  const qs_add_shape add = *given;
  for (int32_t i = 0; i < count; i++) {
    const int32_t sum = qs_addend(&add.own, own[i]) + qs_addend(&add.other, other[i]);
    const int32_t scaled = qs_shift_right(qs_multiply_high(sum, add.sum.multiplier), -add.sum.shift);
    y[i] = (int8_t)qs_place(scaled, add.sum.zero, add.low, add.high);
  }
}

#ifdef QS_DSP
typedef struct {
  int32_t zero, step;
  int8_t *y;
  const qs_channel *end;
  const int16_t *patches;
  int32_t last_eight;
  int32_t overshoot; /* Of the weights, past the end of their row. */
} qs_pixels_job;

/* The job is copied to the stack, from where one instruction brings most of it back after each channel. */
QS_KERNEL void qs_four_pixels_dsp(const qs_pixels_job *job, const int8_t *weights, const qs_channel *channels) {
  register const void *r0 __asm__("r0") = job, *r1 __asm__("r1") = weights, *r2 __asm__("r2") = channels;
  __asm__ volatile(QS_SAVING_REGISTERS(
          "mov r11, r1\n"
          "ldm r0, {r4, r5, r8, r9, r10, r12, lr}\n"
          "push {r4, r5, r8, r9, r10, r12, lr}\n"
          "mov lr, r2\n"
          "0:\n"
          "ldr r0, [lr]\n"
          QS_FOUR_SUMS
          "ldm lr!, {r4-r7}\n"
          "ldm sp, {r4, r5, r8, r9, r10, r12}\n"
          QS_END("r0", "r6", "r7", "r4")
          QS_END("r1", "r6", "r7", "r4")
          QS_END("r2", "r6", "r7", "r4")
          QS_END("r3", "r6", "r7", "r4")
          "add r6, r8, r5\n"
          "strb r3, [r6, r5, lsl #1]\n"
          "strb r2, [r6, r5]\n"
          "strb r1, [r6]\n"
          "strb r0, [r8], #1\n"
          "str r8, [sp, #8]\n"
          "ldr r0, [sp, #24]\n"
          "sub r11, r11, r0\n"
          "cmp lr, r9\n"
          "bne 0b\n"
          "add sp, sp, #28\n")
          : "+r"(r0), "+r"(r1), "+r"(r2) : : "r3", "r12", "cc", "memory");
}
#endif

QS_KERNEL void qs_four_pixels(const qs_integer_shape *given, const int16_t *patches, const int8_t *weights,
                              const qs_channel *channel, int8_t *y) {
  const qs_integer_shape shape = *given;
  const int32_t eights = (shape.depth + 7) / 8, step = shape.output_stride;
  for (const qs_channel *end = channel + shape.outputs; channel < end; channel++, weights += shape.depth, y++) {
    const qs_four_sums sums = qs_dot_four(patches, weights, eights, (int32_t)channel->bias);
    const qs_channel own = *channel;
    y[0] = qs_end_int8(&shape, &own, sums.a);
    y[step] = qs_end_int8(&shape, &own, sums.b);
    y[2 * step] = qs_end_int8(&shape, &own, sums.c);
    y[3 * step] = qs_end_int8(&shape, &own, sums.d);
  }
}

QS_INLINE void qs_four_pixels_quickly(const qs_integer_shape *shape, const int16_t *patches, const int8_t *weights,
                                      const qs_channel *channels, int8_t *y) {
#ifdef QS_DSP
  if (shape->shifts_right) {
    const qs_pixels_job job = {shape->output_zero, shape->output_stride,    y, channels + shape->outputs,
                               patches,            (shape->depth - 1) >> 3, -shape->depth & 7};
    qs_four_pixels_dsp(&job, weights, channels);
    if (shape->high - shape->low < 255)
      for (int32_t i = 0; i < 4; i++) qs_narrow_range(shape, y + i * shape->output_stride, shape->outputs);
    return;
  }
#endif
  qs_four_pixels(shape, patches, weights, channels, y);
}

QS_KERNEL void qs_one_pixel(const qs_integer_shape *shape, const int16_t *patch, const int8_t *weights,
                            const qs_channel *channels, int8_t *y) {
  const int32_t eights = (shape->depth + 7) / 8;
  for (int32_t c = 0; c < shape->outputs; c++, weights += shape->depth)
    y[c] = qs_end_int8(shape, channels + c, qs_dot_one(patch, weights, eights, (int32_t)channels[c].bias));
}

/* `row` is room for one patch, or null where each pixel reads itself alone.
 * With an `add`, results pass through `held` and are added to `residual`. */
QS_KERNEL void qs_conv_int8(const qs_integer_shape *shape, const int8_t *image, const int8_t *weights,
                            const qs_channel *channels, int8_t *y, int16_t *patches, int8_t *row,
                            const qs_add_shape *add, const int8_t *residual, int8_t *held) {
  const qs_window *window = &shape->window;
  for (int32_t start = 0, pixels; start < window->pixels; start += pixels) {
    const int32_t at = start * shape->output_stride;
    pixels = start + 4 <= window->pixels ? 4 : 1;
    for (int32_t i = 0; i < pixels; i++) {
      if (row) qs_gather(window, start + i, 1, image, 1, shape->input_zero, row);
      qs_widen(row ? row : image + (start + i) * window->pixel_stride, shape->depth, shape->input_zero,
               patches + i * QS_RUN, pixels);
    }
    if (pixels == 4)
      qs_four_pixels_quickly(shape, patches, weights, channels, add ? held : y + at);
    else
      qs_one_pixel(shape, patches, weights, channels, add ? held : y + at);
    if (add) qs_add_int8(add, held, residual + at, pixels * shape->outputs, y + at);
  }
}
