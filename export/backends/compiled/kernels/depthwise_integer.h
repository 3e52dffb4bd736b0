/* Depthwise convolutions on int8 and int16. */
#pragma once
#include "channel.h"

#define QS_DEPTHWISE_BLOCK 8

/* The taps of one pixel that lie inside the image, and the steps between them. */
typedef struct {
  int32_t lines, taps, across, down, channels, line;
  int32_t image_offset, weights_offset;
} qs_taps;

QS_INLINE qs_taps qs_taps_at(const qs_window *window, int32_t pixel) {
  const qs_patch patch = qs_patch_at(window, pixel);
  qs_taps t;
  t.taps = patch.x.last - patch.x.first;
  t.lines = t.taps ? patch.y.last - patch.y.first : 0;
  t.channels = window->channels;
  t.across = window->x.dilation * t.channels;
  t.down = window->y.dilation * window->x.size * t.channels;
  t.line = window->x.taps * t.channels;
  t.image_offset = patch.offset;
  t.weights_offset = t.lines ? patch.y.first * t.line + patch.x.first * t.channels : 0;
  return t;
}

QS_INLINE void qs_depthwise_block(const qs_integer_shape *shape, const qs_taps *t, const int8_t *x, const int8_t *w,
                                  const qs_channel *channels, int8_t *y, int32_t width) {
  const int16_t zero = (int16_t)shape->input_zero;
  int32_t sums[QS_DEPTHWISE_BLOCK] = {0};
  for (int32_t row = 0; row < t->lines; row++)
    for (int32_t tap = 0; tap < t->taps; tap++) {
      const int8_t *from = x + row * t->down + tap * t->across, *by = w + row * t->line + tap * t->channels;
      for (int32_t c = 0; c < width; c++) sums[c] += (int16_t)((from[c] - zero) * by[c]); /* 255 * 128 fits. */
    }
  for (int32_t c = 0; c < width; c++)
    y[c] = qs_end_int8(shape, channels + c, qs_wrapping_add(sums[c], (int32_t)channels[c].bias));
}

#ifdef QS_DSP
typedef struct {
  int32_t last_tap, down, line; /* In bytes. */
  int32_t zero;
  const qs_channel *channel;
  int8_t *y;
  const int8_t *end;
  const int8_t *x, *weights;
  int32_t channels;
  uint32_t offset; /* Minus the input's zero point, in both halves. */
  int32_t lines;
} qs_depthwise_job;

#define QS_END_CHANNEL(sum) \
  "ldm r9!, {r4-r7}\n" \
  "add " sum ", " sum ", r4\n" QS_END(sum, "r6", "r7", "r8") "strb " sum ", [r10], #1\n"

/* One pixel, four channels at a time. Neighbouring taps are as far apart in the image as in the weights.
 * The job is copied to the stack. r8 is the image, r9 the weights, r10 the tap, and lr counts the lines. */
QS_INLINE void qs_depthwise_dsp(const qs_depthwise_job *job) {
  register const void *r0 __asm__("r0") = job;
  __asm__ volatile(QS_SAVING_REGISTERS(
          "ldm r0, {r1-r9, r11, r12, lr}\n"
          "push {r1-r9, r11, r12, lr}\n"
          "0:\n"
          "movs r0, #0\n"
          "movs r1, #0\n"
          "movs r2, #0\n"
          "movs r3, #0\n"
          "ldr r10, [sp]\n"
          "1:\n"
          "ldr r5, [r8, r10]\n"
          "ldr r7, [r9, r10]\n"
          "sxtab16 r4, r12, r5\n"
          "sxtab16 r5, r12, r5, ror #8\n"
          "sxtb16 r6, r7\n"
          "sxtb16 r7, r7, ror #8\n"
          "smlabb r0, r4, r6, r0\n"
          "smlabb r1, r5, r7, r1\n"
          "smlatt r2, r4, r6, r2\n"
          "smlatt r3, r5, r7, r3\n"
          "subs r10, r10, r11\n"
          "bpl 1b\n"
          "ldr r10, [sp]\n"
          "ldrd r4, r5, [sp, #4]\n"
          "add r8, r8, r4\n"
          "add r9, r9, r5\n"
          "subs lr, lr, #1\n"
          "bne 1b\n"
          "add lr, sp, #12\n"
          "ldm lr!, {r8, r9, r10}\n"
          QS_END_CHANNEL("r0")
          QS_END_CHANNEL("r1")
          QS_END_CHANNEL("r2")
          QS_END_CHANNEL("r3")
          "strd r9, r10, [sp, #16]\n"
          "ldm lr, {r7, r8, r9, r11, r12, lr}\n"
          "add r8, r8, #4\n"
          "add r9, r9, #4\n"
          "strd r8, r9, [sp, #28]\n"
          "cmp r8, r7\n"
          "bne 0b\n"
          "add sp, sp, #48\n")
          : "+r"(r0) : : "r1", "r2", "r3", "r12", "cc", "memory");
}
#endif

QS_KERNEL void qs_depthwise_int8(const qs_integer_shape *given, const int8_t *image, const int8_t *weights,
                                 const qs_channel *channels, int8_t *y) {
  const qs_integer_shape shape = *given;
  for (int32_t pixel = 0; pixel < shape.window.pixels; pixel++, y += shape.outputs) {
    const qs_taps t = qs_taps_at(&shape.window, pixel);
    const int8_t *x = image + t.image_offset, *w = weights + t.weights_offset;
    int32_t c = 0;
#ifdef QS_DSP
    if (shape.shifts_right && t.across == t.channels && t.channels >= 4 && t.lines) {
      const qs_depthwise_job job = {(t.taps - 1) * t.channels, t.down, t.line, shape.output_zero, channels, y,
                                    x + (t.channels & ~3), x, w, t.channels,
                                    (uint32_t)(-shape.input_zero & 0xFFFF) * 0x10001u, t.lines};
      qs_depthwise_dsp(&job);
      c = t.channels & ~3;
      qs_narrow_range(&shape, y, c);
    }
#else
    for (; c + QS_DEPTHWISE_BLOCK <= t.channels; c += QS_DEPTHWISE_BLOCK)
      qs_depthwise_block(&shape, &t, x + c, w + c, channels + c, y + c, QS_DEPTHWISE_BLOCK);
#endif
    for (; c < t.channels; c++) qs_depthwise_block(&shape, &t, x + c, w + c, channels + c, y + c, 1);
  }
}

QS_KERNEL void qs_depthwise_int16(const qs_integer_shape *shape, const int16_t *image, const int8_t *weights,
                                  const qs_channel *channels, int16_t *y) {
  for (int32_t pixel = 0; pixel < shape->window.pixels; pixel++, y += shape->outputs) {
    const qs_taps t = qs_taps_at(&shape->window, pixel);
    const int16_t *x = image + t.image_offset;
    const int8_t *w = weights + t.weights_offset;
    for (int32_t c = 0; c < t.channels; c++) {
      int64_t sum = 0;
      for (int32_t row = 0; row < t.lines; row++)
        for (int32_t tap = 0; tap < t.taps; tap++)
          sum += (int32_t)x[row * t.down + tap * t.across + c] * w[row * t.line + tap * t.channels + c];
      y[c] = qs_end_int16(shape, channels + c, sum);
    }
  }
}
