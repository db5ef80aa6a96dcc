/* The kernel cache on disk: one file for each key. It is only ever a help, so nothing here reports an error. */
#pragma once

#include "base/file.h"
#include "base/text.h"

bool disk_read(const char *key, Bytes *image);
void disk_write(const char *key, Bytes image);
/* The folder, its entries and its limit; after emptying it, if `clear`. */
void disk_report(Text *report, bool clear);
