/* An entry is the image, the whole key, the key's length and a checksum of all that. So neither a collision of names
 * nor a damaged file can give the wrong code. Entries are renamed into place, and the least recently used go first. */
#include "runtime/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/intern.h"

enum { DEFAULT_LIMIT = 1024, MEGABYTE = 1000000, NAME_BYTES = 64, TRIMS_PER_LIMIT = 32 };

#define SUFFIX ".kernel"

typedef struct Folder {
    char path[PATH_MAX];
    int file; /* or NONE */
    const char *problem;
} Folder;

static bool is_private(const struct stat *status)
{
    return (status->st_uid == geteuid() || !status->st_uid) && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

static void open_folder(Folder *folder, bool create)
{
    const char *own = secure_getenv("BRAZE_CACHE_DIR"), *caches = secure_getenv("XDG_CACHE_HOME"),
               *home = secure_getenv("HOME");
    bool has_own = own && *own, has_caches = caches && *caches == '/';
    snprintf(folder->path, sizeof folder->path, "%s%s",
             has_own      ? own
             : has_caches ? caches
             : home       ? home
                          : "/nonexistent",
             has_own      ? ""
             : has_caches ? "/braze"
                          : "/.cache/braze");
    for (char *slash = folder->path; create && slash;) {
        if ((slash = strchr(slash + 1, '/')))
            *slash = 0;
        mkdir(folder->path, 0700);
        if (slash)
            *slash = '/';
    }
    struct stat status;
    folder->file = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    folder->problem = folder->file < 0 ? strerror(errno) : NULL;
    if (folder->file >= 0 && (fstat(folder->file, &status) || !is_private(&status))) {
        close(folder->file);
        folder->file = NONE;
        folder->problem = "another user can write to it";
    }
}

static int64_t limit_in_bytes(void)
{
    const char *text = getenv("BRAZE_CACHE_LIMIT");
    char *end;
    double megabytes = text ? (double)strtoul(text, &end, 10) : 0;
    return (int64_t)(text && end > text && !*end && megabytes < 1e12 ? megabytes : DEFAULT_LIMIT) * MEGABYTE;
}

static void name_entry(char *name, const char *key)
{
    snprintf(name, NAME_BYTES, "%016" PRIx64 SUFFIX, hash_bytes(key, strlen(key)));
}

/* Cuts a sound entry for this key down to its image. */
static bool unwrap(Bytes *entry, const char *key)
{
    uint64_t length = strlen(key), trailer[2];
    if (entry->size < length + sizeof trailer)
        return false;
    memcpy(trailer, entry->data + entry->size - sizeof trailer, sizeof trailer);
    bool sound = trailer[0] == length && trailer[1] == hash_bytes(entry->data, entry->size - sizeof *trailer);
    entry->size -= length + sizeof trailer;
    sound = sound && !memcmp(entry->data + entry->size, key, length);
    entry->data[entry->size] = 0;
    return sound;
}

bool disk_read(const char *key, Bytes *image)
{
    Folder folder;
    open_folder(&folder, false);
    if (folder.file < 0)
        return false;
    char name[NAME_BYTES];
    name_entry(name, key);
    struct stat status;
    bool exists = !fstatat(folder.file, name, &status, AT_SYMLINK_NOFOLLOW) && is_private(&status) &&
                  read_file(folder.file, name, image);
    bool sound = exists && unwrap(image, key);
    if (sound)
        utimensat(folder.file, name, NULL, 0);
    else if (exists)
        free(image->data);
    close(folder.file);
    return sound;
}

typedef struct Entry {
    char name[NAME_BYTES];
    int64_t bytes;
    double used;
} Entry;

typedef struct Trimming {
    DIR *listing;
    int folder;
    int64_t limit, bytes, count;
} Trimming;

static int compare_entries(const void *a, const void *b)
{
    double x = ((const Entry *)a)->used, y = ((const Entry *)b)->used;
    return (x < y) - (x > y);
}

/* Drafts that a killed process left count as entries. Other files are not the cache's, and stay. */
static void trim_entries(Job *job, void *context)
{
    Trimming *trimming = context;
    int folder = trimming->folder;
    LIST(Entry) entries = {0};
    for (const struct dirent *item; (item = readdir(trimming->listing));) {
        struct stat status;
        size_t length = strlen(item->d_name);
        if (length >= NAME_BYTES || strspn(item->d_name, "0123456789abcdef") != 16 ||
            strncmp(item->d_name + 16, SUFFIX, strlen(SUFFIX)) != 0 ||
            fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW))
            continue;
        Entry entry = {.bytes = status.st_size,
                       .used = (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec};
        memcpy(entry.name, item->d_name, length);
        PUSH(job, entries, entry);
    }
    if (entries.count)
        qsort(entries.items, (size_t)entries.count, sizeof(Entry), compare_entries);
    for (const Entry *entry = entries.items; entry < END_OF(entries); entry++) {
        if (trimming->bytes + entry->bytes >= trimming->limit && !unlinkat(folder, entry->name, 0))
            continue;
        trimming->bytes += entry->bytes;
        trimming->count++;
    }
}

/* Closes the folder. */
static Trimming trim(const Folder *folder, int64_t limit)
{
    Job job = {0};
    Trimming trimming = {fdopendir(folder->file), folder->file, limit};
    if (trimming.listing) {
        job_run(&job, trim_entries, &trimming);
        closedir(trimming.listing);
    } else {
        close(folder->file);
    }
    job_free(&job);
    return trimming;
}

void disk_write(const char *key, Bytes image)
{
    int64_t limit = limit_in_bytes();
    uint64_t length = strlen(key), checksum = 0;
    size_t size = image.size + length + sizeof length;
    Folder folder;
    open_folder(&folder, limit);
    if (folder.file < 0)
        return;
    char *entry = limit ? malloc(size + sizeof checksum) : NULL, name[NAME_BYTES];
    if (entry) {
        memcpy(mempcpy(mempcpy(entry, image.data, image.size), key, length), &length, sizeof length);
        checksum = hash_bytes(entry, size);
        memcpy(entry + size, &checksum, sizeof checksum);
        name_entry(name, key);
        replace_file(folder.file, name, entry, size + sizeof checksum);
    }
    /* Listing the folder is slow, so only a share of the writes do it, chosen by their checksums. */
    if (entry && checksum % (uint64_t)larger(limit / TRIMS_PER_LIMIT, 1) < size)
        trim(&folder, limit);
    else
        close(folder.file);
    free(entry);
}

void disk_report(Text *report, bool clear)
{
    Folder folder;
    open_folder(&folder, true);
    if (folder.file < 0) {
        text_print(report, "cache: %s is not used: %s; name a folder of your own in BRAZE_CACHE_DIR\n", folder.path,
                   folder.problem);
        return;
    }
    bool writable = !faccessat(folder.file, ".", W_OK, AT_EACCESS);
    Trimming found = trim(&folder, clear ? 0 : INT64_MAX);
    text_print(
        report, "cache: %s%s, %" PRId64 " kernels, %" PRId64 " kB; the limit is %" PRId64 " MB (BRAZE_CACHE_LIMIT)\n",
        folder.path, writable ? "" : " (read-only)", found.count, found.bytes / 1000, limit_in_bytes() / MEGABYTE);
}
