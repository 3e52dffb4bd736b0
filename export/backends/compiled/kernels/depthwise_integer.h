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
QS_INLINE int8_t qs_end_channel(const qs_integer_shape *shape, const qs_channel *channel, int32_t sum) {
  if (!qs_is_quick(channel->shift)) return qs_end_int8(shape, channel, sum);
  return qs_end_quickly(sum, channel->multiplier, qs_nudge(shape->output_zero, -channel->shift), -channel->shift);
}

/* Four channels at a time, where neighbouring taps are equally far apart in the image and in the weights. */
QS_KERNEL void qs_depthwise_fours(const qs_integer_shape *shape, const qs_taps *t, const int8_t *x, const int8_t *w,
                                  const qs_channel *channel, int8_t *y) {
  const uint32_t offset = (uint32_t)(-shape->input_zero & 0xFFFF) * 0x10001u;
  const int32_t last_tap = (t->taps - 1) * t->channels;
  for (const int8_t *end = x + (t->channels & ~3); x < end; x += 4, w += 4, channel += 4, y += 4) {
    int32_t a = (int32_t)channel[0].bias, b = (int32_t)channel[1].bias;
    int32_t c = (int32_t)channel[2].bias, d = (int32_t)channel[3].bias;
    for (int32_t row = 0; row < t->lines; row++) {
      int32_t at = last_tap, xs, ws, even_x, even_w;
      __asm__("1:\n"
              "ldr %[xs], [%[x], %[at]]\n"
              "ldr %[ws], [%[w], %[at]]\n"
              "sxtab16 %[ex], %[offset], %[xs]\n"
              "sxtb16 %[ew], %[ws]\n"
              "sxtab16 %[xs], %[offset], %[xs], ror #8\n"
              "sxtb16 %[ws], %[ws], ror #8\n"
              "smlabb %[a], %[ex], %[ew], %[a]\n"
              "smlabb %[b], %[xs], %[ws], %[b]\n"
              "smlatt %[c], %[ex], %[ew], %[c]\n"
              "smlatt %[d], %[xs], %[ws], %[d]\n"
              "subs %[at], %[at], %[step]\n"
              "bpl 1b"
              : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [at] "+&r"(at), [xs] "=&r"(xs), [ws] "=&r"(ws),
                [ex] "=&r"(even_x), [ew] "=&r"(even_w)
              : [x] "r"(x + row * t->down), [w] "r"(w + row * t->line), [offset] "r"(offset), [step] "r"(t->channels)
              : "cc", "memory");
    }
    y[0] = qs_end_channel(shape, channel, a);
    y[1] = qs_end_channel(shape, channel + 1, b);
    y[2] = qs_end_channel(shape, channel + 2, c);
    y[3] = qs_end_channel(shape, channel + 3, d);
  }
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
    if (t.across == t.channels && shape.high - shape.low == 255) {
      qs_depthwise_fours(&shape, &t, x, w, channels, y);
      c = t.channels & ~3;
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
