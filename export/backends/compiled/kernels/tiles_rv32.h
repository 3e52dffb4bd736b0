/* Tiles for a core with 32 registers and no vectors, in portable C. */
#pragma once

#define QS_INT_ROWS 3
#define QS_INT_LANES 1
#define QS_INT_VECTORS 4
#define QS_GROUP 1
#define QS_GROUPS 4
#define QS_ADJACENT 1
#define QS_PATCH_BYTES 1
#define QS_STEPS_THROUGH_TAPS
