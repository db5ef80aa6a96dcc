#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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

bool replace_file(int folder, const char *name, const void *data, size_t size)
{
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d.draft", name, (int)gettid());
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
    if (file < 0)
        return false;
    if (close_after(file, write_all(file, data, size)) && !renameat(folder, draft, folder, name))
        return true;
    int cause = errno;
    unlinkat(folder, draft, 0);
    errno = cause;
    return false;
}
