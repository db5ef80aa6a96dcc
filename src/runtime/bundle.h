/* Exported programs: one file with the text, its compiled kernels and its weights. docs/deployment.md has the format.
 */
#pragma once

#include "runtime/executable.h"

typedef LIST(Bytes) Pieces;

/* The file's bytes. Some are the executable's own, and the rest the job's. */
Pieces bundle_write(Job *job, const bz_executable *executable, CarriedList kernels);

/* ---- carried.c ---- */

/* FNV-1a. Unlike hash_bytes it is part of the format, and may never change. */
uint64_t checksum(const char *bytes, size_t size);
Carried carried_for(Job *job, const Source *source);
/* The best image that the executable carries for this source; no data if it has none. It stays the executable's. */
Bytes carried_image(const bz_executable *executable, const Target *target, const Source *source);
/* The machine to plan for, so that the carried kernels fit the plan. */
Machine carried_machine(const bz_executable *executable, const Target *target, Machine own);
