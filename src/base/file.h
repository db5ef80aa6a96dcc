/* Bytes on the heap, and whole files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct Bytes {
    char *data; /* from malloc */
    size_t size;
} Bytes;

/* These return false with errno set. `folder` is a descriptor, or AT_FDCWD. A zero follows what was read. */
bool read_file(int folder, const char *name, Bytes *contents);
bool write_all(int file, const void *data, size_t size);
/* Readers see the old file or the whole new one, never a part. */
bool replace_file(int folder, const char *name, const void *data, size_t size);
/* The same from pieces. If it is `durable`, that holds after a crash too. */
bool replace_file_by(int folder, const char *name, const Bytes *pieces, int count, bool durable);
/* Of a regular file, for reading. An empty one has no data. */
bool map_file(const char *path, Bytes *contents);

/* A shared library: where the loader finds it, else in a folder of BRAZE_LIBRARY_PATH or the last. NULL if in none. */
void *open_library(const char *file, const char *last_folder);
