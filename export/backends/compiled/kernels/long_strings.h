/* Large constants are written as strings of their bytes, which cost a C compiler far less than lists of numbers. */
#pragma once

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "These weights are written for a little-endian processor."
#endif
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif
