/* Tiled convolutions, linear layers and depthwise layers on int8.
 *
 * A panel's weights lie as [group of inputs][vector of outputs][the group's parts][lane][QS_ADJACENT values], and
 * none is -128. Its parameters are the biases, which hold the input's zero point and the band's offset, then the
 * multipliers, and then the places to shift right by, which are at least 1. */
#pragma once
#include "add_int8.h"
#include "tiled.h"
#include "tiles_portable_int8.h"

#define QS_INT_PANEL (QS_INT_VECTORS * QS_INT_LANES)
#define QS_FEWEST_VECTORS ((QS_INT_VECTORS + 1) / 2)
#define QS_NARROW_PANEL (QS_FEWEST_VECTORS * QS_INT_LANES)
#define QS_TAP_PANEL (2 * QS_INT_LANES)

typedef struct {
  qs_walk walk;
  int32_t input_zero, output_zero, low, high;
} qs_tiled_int8_shape;

#ifndef QS_HAS_LAST_RESCALING /* It need be exact only for results within 256 of zero. */
QS_INLINE void qs_rescale_for_int8(qs_ints *x, const qs_scaling *by, int vectors) {
  QS_UNROLLED for (int v = 0; v < vectors; v++) x[v] = qs_rescaled(x[v], by[v]);
}
#endif

/* What all the tiles of one panel have in common. */
typedef struct {
  const qs_patch_value *x;
  const int32_t *places, *starts, *bias;
  const int8_t *weights;
  int32_t runs, run, step;
  qs_scaling scaling[QS_INT_VECTORS];
  qs_limits limits;
} qs_int_panel;

/* Adds the products of one run of each row, and returns the weights that follow. */
QS_INLINE const int8_t *qs_int_products(qs_int_sums sums[][QS_INT_VECTORS], const qs_patch_value *const x[], ptrdiff_t k,
                                        int32_t run, const int8_t *weights, uintptr_t *ahead, int rows, int vectors) {
  const ptrdiff_t end = k + run;
  qs_int_weights w[QS_INT_VECTORS];
#if QS_GROUPS == 1
  (void)ahead;
#else
  QS_PLAIN_LOOP
  for (const ptrdiff_t last = end - QS_GROUPS * QS_GROUP; k <= last; k += QS_GROUPS * QS_GROUP) {
    qs_groups groups[QS_INT_ROWS];
    if (rows == QS_INT_ROWS) *ahead = qs_fetch_ahead(*ahead, QS_GROUPS * QS_GROUP * QS_INT_LANES * vectors);
    QS_UNROLLED for (int i = 0; i < rows; i++) groups[i] = qs_load_groups(x[i] + k);
    QS_UNROLLED for (int g = 0; g < QS_GROUPS; g++) {
      QS_UNROLLED for (int v = 0; v < vectors; v++, weights += QS_GROUP * QS_INT_LANES) w[v] = qs_load_int_weights(weights);
      QS_UNROLLED for (int i = 0; i < rows; i++) {
        const qs_group group = qs_group_of(groups[i], g);
        QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = qs_multiply_group(sums[i][v], group, w[v]);
      }
    }
  }
#endif
  QS_PLAIN_LOOP
  for (; k < end; k += QS_GROUP) {
    QS_UNROLLED for (int v = 0; v < vectors; v++, weights += QS_GROUP * QS_INT_LANES) w[v] = qs_load_int_weights(weights);
    QS_UNROLLED for (int i = 0; i < rows; i++) {
      const qs_group group = qs_load_group(x[i] + k);
      QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = qs_multiply_group(sums[i][v], group, w[v]);
    }
  }
  return weights;
}

QS_INLINE void qs_int_tile(const qs_int_panel *panel, const int32_t *places, int8_t *y, int rows, int vectors) {
  const qs_patch_value *x[QS_INT_ROWS];
  const int8_t *weights = panel->weights;
  const int32_t *start = panel->starts, *const end = start + panel->runs;
  const int32_t size = panel->runs * panel->run * vectors * QS_INT_LANES;
  uintptr_t ahead = qs_quarter_ahead(weights, size, (int32_t)(places - panel->places) / QS_INT_ROWS);
  qs_int_sums sums[QS_INT_ROWS][QS_INT_VECTORS];
  QS_UNROLLED for (int i = 0; i < rows; i++) {
    x[i] = panel->x + places[i];
    QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = qs_begin_sums(panel->bias + v * QS_INT_LANES);
  }
#ifdef QS_HAS_PIXEL_SUMS
  if (vectors == QS_INT_VECTORS) {
    int32_t found[QS_INT_VECTORS];
    qs_pixel_sums(x[0], start, panel->runs, panel->run, weights, panel->bias, found);
    QS_UNROLLED for (int v = 0; v < vectors; v++) sums[0][v] = qs_begin_sums(found + v);
  } else
#endif
  {
    QS_PLAIN_LOOP
    do weights = qs_int_products(sums, x, *start, panel->run, weights, &ahead, rows, vectors);
    while (++start != end);
  }
  QS_UNROLLED for (int i = 0; i < rows; i++, y += panel->step) {
    qs_ints results[QS_INT_VECTORS];
    QS_UNROLLED for (int v = 0; v < vectors; v++) results[v] = qs_end_sums(sums[i][v]);
    qs_rescale_for_int8(results, panel->scaling, vectors);
    qs_store_int8(y, results, vectors, panel->limits);
  }
}

QS_INLINE void qs_int_tiles(const qs_tiled_int8_shape *shape, const qs_cursor *block, const int8_t *weights,
                            const int32_t *parameters, int8_t *y, int32_t step, int vectors) {
  const int32_t *places = block->places, *const end = places + block->rows, width = vectors * QS_INT_LANES;
  qs_int_panel panel;
  panel.x = (const qs_patch_value *)block->x, panel.starts = block->starts, panel.bias = parameters, panel.weights = weights;
  panel.places = places, panel.runs = shape->walk.runs, panel.run = shape->walk.run, panel.step = step;
  panel.limits = qs_limits_of(shape->output_zero, shape->low, shape->high);
  QS_UNROLLED for (int v = 0; v < vectors; v++, parameters += QS_INT_LANES)
    panel.scaling[v] = qs_scaling_of(qs_load_ints(parameters + width), qs_load_ints(parameters + 2 * width));
#ifdef QS_HAS_EVEN_TILES
  if (vectors == QS_INT_VECTORS && panel.runs == shape->walk.window.y.taps) {
    const int32_t jump = shape->walk.window.y.dilation * shape->walk.line - panel.run;
    const qs_even_runs job = {places, panel.x, weights, panel.bias, panel.runs, panel.run, jump};
    const int32_t done = qs_even_tiles(&job, block->rows, panel.scaling, panel.limits, y, step);
    places += done, y += done * step;
  }
#endif
  for (; end - places >= QS_INT_ROWS; places += QS_INT_ROWS, y += QS_INT_ROWS * step)
    qs_int_tile(&panel, places, y, QS_INT_ROWS, vectors);
#if QS_INT_ROWS > 4
  for (; end - places >= 2; places += 2, y += 2 * step) qs_int_tile(&panel, places, y, 2, vectors);
#endif
#if QS_INT_ROWS > 1
  for (; places < end; places++, y += step) qs_int_tile(&panel, places, y, 1, vectors);
#endif
}

QS_KERNEL void qs_int_panel_wide(const qs_tiled_int8_shape *shape, const qs_cursor *block, const int8_t *weights,
                                 const int32_t *parameters, int8_t *y, int32_t step) {
  qs_int_tiles(shape, block, weights, parameters, y, step, QS_INT_VECTORS);
}

QS_KERNEL void qs_int_panel_narrow(const qs_tiled_int8_shape *shape, const qs_cursor *block, const int8_t *weights,
                                   const int32_t *parameters, int8_t *y, int32_t step) {
  qs_int_tiles(shape, block, weights, parameters, y, step, QS_FEWEST_VECTORS);
}

/* An addend with a factor of one half would not be shifted. It is exact, so it may as well be doubled and shifted once. */
QS_INLINE int32_t qs_addend_bits(const qs_rescaling *by) { return by->shift ? 20 : 21; }

QS_INLINE qs_scaling qs_uniform_scaling(const qs_rescaling *by) {
  return qs_scaling_of(qs_same_ints(by->multiplier), qs_same_ints(qs_max(-by->shift, 1)));
}

QS_KERNEL void qs_tiled_add(const qs_add_shape *given, const int8_t *own, const int8_t *other, int32_t count, int8_t *y) {
  const qs_add_shape add = *given;
  const qs_scaling first = qs_uniform_scaling(&add.own), second = qs_uniform_scaling(&add.other);
  const qs_scaling last = qs_uniform_scaling(&add.sum);
  const qs_limits limits = qs_limits_of(add.sum.zero, add.low, add.high);
  const int32_t own_bits = qs_addend_bits(&add.own), other_bits = qs_addend_bits(&add.other);
#ifdef QS_HAS_ESTIMATED_SUMS
  const qs_sum_estimate estimate = qs_sum_estimate_of(&add, first, own_bits, second, other_bits, last);
#endif
  QS_PLAIN_LOOP
  for (; count >= QS_INT_PANEL; count -= QS_INT_PANEL, own += QS_INT_PANEL, other += QS_INT_PANEL, y += QS_INT_PANEL) {
    qs_ints results[QS_INT_VECTORS];
#ifdef QS_HAS_ESTIMATED_SUMS
    if (!QS_USUALLY(qs_estimate_sums(own, other, &estimate, results)))
#endif
      QS_UNROLLED for (int v = 0; v < QS_INT_VECTORS; v++) {
        const qs_ints a = qs_rescaled(qs_raised(own + v * QS_INT_LANES, add.own.zero, own_bits), first);
        const qs_ints b = qs_rescaled(qs_raised(other + v * QS_INT_LANES, add.other.zero, other_bits), second);
        results[v] = qs_rescaled(qs_add_ints(a, b), last);
      }
    qs_store_int8(y, results, QS_INT_VECTORS, limits);
  }
  if (count) qs_add_int8(given, own, other, count, y);
}

QS_KERNEL int qs_next_int8_block(const qs_tiled_int8_shape *shape, const int8_t *image, qs_patch_value *band, qs_cursor *block) {
  const qs_widths widths = {1, sizeof(qs_patch_value)};
  return qs_next_block(&shape->walk, image, shape->input_zero, widths, band, block);
}

/* A block meets the panels of `outputs` outputs. Pixels of results lie `step` apart. */
QS_INLINE void qs_int_panels(const qs_tiled_int8_shape *shape, const qs_cursor *block, const int8_t *weights, const int32_t *parameters,
                             int8_t *y, int32_t outputs, int32_t depth, int32_t step, int8_t *spare) {
  int32_t c = 0;
  for (; c + QS_INT_PANEL <= outputs; c += QS_INT_PANEL) qs_int_panel_wide(shape, block, weights + c * depth, parameters + 3 * c, y + c, step);
  if (c == outputs) return;
  const int32_t width = qs_panel_width(outputs - c, QS_INT_PANEL, QS_NARROW_PANEL);
  (width == QS_INT_PANEL ? qs_int_panel_wide : qs_int_panel_narrow)(shape, block, weights + c * depth, parameters + 3 * c,
                                                                    spare ? spare : y + c, spare ? width : step);
  if (spare) qs_copy_columns(y + c, step, spare, width, block->rows, outputs - c);
}

/* With an `add`, results pass through `held` and are added to `residual`. */
QS_KERNEL void qs_tiled_int8(const qs_tiled_int8_shape *shape, const int8_t *image, const int8_t *weights,
                             const int32_t *parameters, int8_t *y, int32_t *table, qs_patch_value *band, int8_t *spare,
                             const qs_add_shape *add, const int8_t *residual, int8_t *held) {
  const int32_t outputs = shape->walk.outputs, depth = shape->walk.runs * shape->walk.run;
  qs_cursor block;
  qs_begin_walk(&shape->walk, table, &block);
  while (qs_next_int8_block(shape, image, band, &block)) {
    int8_t *const results = add ? held : y + block.first * outputs;
    qs_int_panels(shape, &block, weights, parameters, results, outputs, depth, outputs, spare);
    if (add) qs_tiled_add(add, held, residual + block.first * outputs, block.rows * outputs, y + block.first * outputs);
  }
}

/* Each group has panels of its own, and the walk counts the outputs of one. */
QS_KERNEL void qs_tiled_grouped_int8(const qs_tiled_int8_shape *shape, const int8_t *image, const int8_t *weights,
                                     const int32_t *parameters, int8_t *y, int32_t *table, qs_patch_value *band, int8_t *spare,
                                     int32_t groups) {
  const int32_t outputs = shape->walk.outputs, depth = shape->walk.runs * shape->walk.run;
  const int32_t padded = (outputs + QS_NARROW_PANEL - 1) / QS_NARROW_PANEL * QS_NARROW_PANEL;
  qs_cursor block;
  qs_begin_walk(&shape->walk, table, &block);
  while (qs_next_int8_block(shape, image, band, &block))
    for (int32_t group = 0; group < groups; group++) {
      qs_cursor own = block;
      own.x = (const qs_patch_value *)block.x + shape->walk.window.channels / groups * group;
      qs_int_panels(shape, &own, weights + group * padded * depth, parameters + 3 * group * padded,
                    y + (block.first * groups + group) * outputs, outputs, depth, groups * outputs, spare);
    }
}

/* Moves on from tap `t` of the 3x3 patch at `x`. */
QS_INLINE const qs_patch_value *qs_tap_after(const qs_patch_value *x, const qs_patch_value *tap, const ptrdiff_t *at, int t) {
#ifdef QS_STEPS_THROUGH_TAPS /* Two steps need fewer registers than eight distances. */
  (void)x;
  tap += t % 3 == 2 ? at[3] - at[2] : at[1];
  QS_PIN(tap);
  return tap;
#else
  (void)tap;
  return x + at[t + 1];
#endif
}

/* A depthwise panel's weights lie as [pair of taps][tap][channel]. An odd count ends with a tap of zeros. */
QS_INLINE void qs_int_taps(const qs_tiled_int8_shape *shape, const qs_cursor *block, const qs_patch_value *image,
                           const int8_t *weights, const int32_t *parameters, int8_t *y, int32_t step, int32_t taps, int is_held) {
  const qs_two_ints bias = qs_load_two_ints(parameters), multipliers = qs_load_two_ints(parameters + QS_TAP_PANEL);
  const qs_two_ints places = qs_load_two_ints(parameters + 2 * QS_TAP_PANEL);
  const qs_scaling scaling[] = {qs_scaling_of(multipliers.a, places.a), qs_scaling_of(multipliers.b, places.b)};
  const qs_limits limits = qs_limits_of(shape->output_zero, shape->low, shape->high);
  const int32_t *const starts = block->starts;
  qs_tap_weights held[5];
  ptrdiff_t at[9];
  if (is_held) {
    QS_UNROLLED for (int t = 0; t < 5; t++) held[t] = qs_load_tap_weights(weights + 2 * t * QS_TAP_PANEL);
    QS_UNROLLED for (int t = 0; t < 9; t++) at[t] = starts[t];
  }
  QS_PLAIN_LOOP
  for (const int32_t *place = block->places, *const end = place + block->rows; place < end; place++, y += step) {
    const qs_patch_value *const x = image + *place;
    qs_two_ints sums = bias;
    if (is_held) {
      const qs_patch_value *tap = x;
      QS_UNROLLED for (int t = 0; t < 4; t++) {
        const qs_patch_value *const next = qs_tap_after(x, tap, at, 2 * t);
        sums = qs_add_two_taps(sums, tap, next, held[t]);
        tap = qs_tap_after(x, next, at, 2 * t + 1);
      }
      sums = qs_add_one_tap(sums, tap, held[4]);
    } else {
      const int8_t *w = weights;
      const int32_t *start = starts;
      QS_PLAIN_LOOP
      for (; start != starts + (taps & ~1); start += 2, w += 2 * QS_TAP_PANEL)
        sums = qs_add_two_taps(sums, x + start[0], x + start[1], qs_load_tap_weights(w));
      if (taps & 1) sums = qs_add_one_tap(sums, x + *start, qs_load_tap_weights(w));
    }
    qs_ints results[] = {sums.a, sums.b};
    qs_rescale_for_int8(results, scaling, 2);
    sums.a = results[0], sums.b = results[1];
    qs_store_two_int8(y, sums, limits);
  }
}

QS_KERNEL void qs_int_nine_taps(const qs_tiled_int8_shape *shape, const qs_cursor *block, const qs_patch_value *x,
                                const int8_t *weights, const int32_t *parameters, int8_t *y, int32_t step) {
  qs_int_taps(shape, block, x, weights, parameters, y, step, 9, 1);
}

QS_KERNEL void qs_int_any_taps(const qs_tiled_int8_shape *shape, const qs_cursor *block, const qs_patch_value *x,
                               const int8_t *weights, const int32_t *parameters, int8_t *y, int32_t step) {
  qs_int_taps(shape, block, x, weights, parameters, y, step, shape->walk.runs, 0);
}

QS_KERNEL void qs_tiled_depthwise_int8(const qs_tiled_int8_shape *shape, const int8_t *image, const int8_t *weights,
                                       const int32_t *parameters, int8_t *y, int32_t *table, qs_patch_value *band, int8_t *spare) {
  const int32_t outputs = shape->walk.outputs, taps = shape->walk.runs;
  const int is_square = taps == 9 && shape->walk.window.x.taps == 3;
  qs_cursor block;
  qs_begin_walk(&shape->walk, table, &block);
  while (qs_next_int8_block(shape, image, band, &block))
    for (int32_t c = 0; c < outputs; c += QS_TAP_PANEL) {
      int8_t *const results = y + block.first * outputs + c;
      const int is_whole = c + QS_TAP_PANEL <= outputs;
      (is_square ? qs_int_nine_taps : qs_int_any_taps)(shape, &block, (const qs_patch_value *)block.x + c,
                                                       weights + c * (taps + (taps & 1)), parameters + 3 * c,
                                                       is_whole ? results : spare, is_whole ? outputs : QS_TAP_PANEL);
      if (!is_whole) qs_copy_columns(results, outputs, spare, QS_TAP_PANEL, block.rows, outputs - c);
    }
}
