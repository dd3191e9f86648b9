// The guest of tests/sdks/conformance. Each other SDK has one that does the same, to the byte.

#include "guest.h"

WEIR_EXPORT({.name = "describe", .process = describe}, {.name = "reshape", .process = reshape},
            {.name = "obey", .process = obey, .on_timer = ring},
            {.name = "count", .process = count},
            {.name = "count-v2", .process = count_v2, .state_version = 2, .migrate = to_v2},
            {.name = "concat",
             .start = concat_start,
             .add = concat_add,
             .retract = concat_retract,
             .merge = concat_merge,
             .finish = same},
            {.name = "dot-product", .start = dot_start, .add = dot_add, .finish = same},
            {.name = "same", .scalar = same}, {.name = "greet", .scalar = greet});
