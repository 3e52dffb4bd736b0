/* Working out a layer's multipliers when its scales come from a file. */
#pragma once
#include "primitives.h"

QS_KERNEL void qs_prepare_channels(const int32_t *bias, const int64_t *wide_bias, const float *scales, int32_t scale_step,
                                   float input_scale, float output_scale, int32_t count, qs_channel *channels) {
  for (int32_t i = 0; i < count; i++) {
    const double real = (double)input_scale * (double)scales[i * scale_step] / (double)output_scale;
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    /* The 53 bits of the significand, rounded to 31, which may carry. */
    const uint64_t rounded = ((bits & 0xFFFFFFFFFFFFFu) + 0x10000000000000u + 0x200000u) >> 22;
    const int32_t carry = (int32_t)(rounded >> 31), shift = (int32_t)(bits >> 52) - 1022 + carry;
    channels[i].bias = wide_bias ? wide_bias[i] : bias ? bias[i] : 0;
    channels[i].doubled = shift < -31 ? 0 : (uint32_t)(rounded >> carry << 1);
    channels[i].places = qs_clamp(-shift, -30, 32);
  }
}
