#include "base/file.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool close_after(int file, bool success)
{
    int cause = errno;
    if (close(file))
        return false;
    errno = cause;
    return success;
}

bool read_file(int folder, const char *name, Bytes *contents)
{
    *contents = (Bytes){0};
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    struct stat status;
    char *data = fstat(file, &status) ? NULL : malloc((size_t)status.st_size + 1);
    size_t size = 0;
    ssize_t got = 0;
    while (data && size < (size_t)status.st_size && (got = read(file, data + size, (size_t)status.st_size - size)) > 0)
        size += (size_t)got;
    if (!close_after(file, data && got >= 0) || !data) {
        free(data);
        return false;
    }
    data[size] = 0;
    *contents = (Bytes){data, size};
    return true;
}

bool write_all(int file, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written < 0 ? 0 : (size_t)written;
    }
    return true;
}

bool map_file(const char *path, Bytes *contents)
{
    *contents = (Bytes){0};
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    struct stat status;
    bool mapped = !fstat(file, &status);
    if (mapped && !S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : ENODEV;
        mapped = false;
    } else if (mapped && status.st_size) {
        void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
        if ((mapped = data != MAP_FAILED))
            *contents = (Bytes){data, (size_t)status.st_size};
    }
    close_after(file, mapped);
    return mapped;
}

bool replace_file(int folder, const char *name, const void *data, size_t size)
{
    return replace_file_by(folder, name, &(Bytes){(char *)data, size}, 1, false);
}

bool replace_file_by(int folder, const char *name, const Bytes *pieces, int count, bool durable)
{
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d.draft", name, (int)gettid());
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, durable ? 0666 : 0644);
    if (file < 0)
        return false;
    bool written = true;
    for (int i = 0; written && i < count; i++)
        written = write_all(file, pieces[i].data, pieces[i].size);
    if (close_after(file, written && !(durable && fsync(file))) && !renameat(folder, draft, folder, name))
        return true;
    int cause = errno;
    unlinkat(folder, draft, 0);
    errno = cause;
    return false;
}

void *open_library(const char *file, const char *last_folder)
{
    const char *given = secure_getenv("BRAZE_LIBRARY_PATH");
    char list[4 * PATH_MAX], path[PATH_MAX];
    snprintf(list, sizeof list, "%s:%s", given ? given : "", last_folder);
    void *library = dlopen(file, RTLD_LAZY);
    for (const char *folder = list; !library && *(folder += strspn(folder, ":")); folder += strcspn(folder, ":")) {
        snprintf(path, sizeof path, "%.*s/%s", (int)strcspn(folder, ":"), folder, file);
        library = dlopen(path, RTLD_LAZY);
    }
    return library;
}
