/* Exported programs: one file with the text and its compiled kernels. */
#pragma once

#include "runtime/executable.h"

/* The best image that the executable carries for this source; no data if it has none. It stays the executable's. */
Bytes carried_image(const bz_executable *executable, const Source *source);
