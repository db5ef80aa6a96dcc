/* Runs the C compiler, with no shell, in a folder of its own. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/lock.h"
#include "cpu/cpu.h"

enum { MAX_WORDS = 40 };

/* Strict C11 frees names such as `index`. Wrapping keeps the overflow of an unused lane's index harmless.
 * Scheduling weaves unrolled vectors together. */
static const char *const FLAGS[] = {"-std=c11",
                                    "-O2",
                                    "-fwrapv",
                                    "-fno-strict-aliasing",
                                    "-fno-math-errno",
                                    "-fno-tree-vectorize",
                                    "-fno-stack-protector",
                                    "-fno-asynchronous-unwind-tables",
                                    "-w",
                                    "-Wno-psabi",
                                    "-pipe",
                                    "-fPIC",
                                    "-shared",
                                    "-nostdlib"};
/* The first four are AVX2's. */
static const char *const X86_FLAGS[] = {"-mavx2",    "-mfma",      "-mf16c",     "-mbmi2",
                                        "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"};

const char *cpu_compiler(void)
{
    const char *name = secure_getenv("BRAZE_CC");
    return name && *name ? name : "cc";
}

void *cpu_vector_math(void)
{
    static void *library;
    lock_take(LOCK_LOADER, NULL);
    void *found = library = library ? library : dlopen("libmvec.so.1", RTLD_LAZY | RTLD_GLOBAL);
    lock_give(LOCK_LOADER, NULL);
    return found;
}

static int command_words(const Source *source, const char **words)
{
    int count = 0, width = source->machine->vector_bytes;
    words[count++] = cpu_compiler();
    for (int i = 0; i < LENGTH(FLAGS); i++)
        words[count++] = FLAGS[i];
    for (int i = 0; i < (width == 64 ? 8 : width == 32 ? 4 : 0); i++)
        words[count++] = X86_FLAGS[i];
    if (width >= 32) /* such a core reorders what is left by itself */
        words[count++] = "-fno-schedule-insns2";
    if (!source->shape.crowded)
        words[count++] = "-fschedule-insns";
    words[count++] = source->shape.contract ? "-ffp-contract=fast" : "-ffp-contract=off";
    return count;
}

const char *cpu_toolchain(Job *job, const Source *source)
{
    const char *words[MAX_WORDS];
    Text text = {.job = job};
    text_print(&text, "%s:", source->machine->name);
    for (int i = 0, count = command_words(source, words); i < count; i++)
        text_print(&text, " %s", words[i]);
    return text.bytes;
}

typedef struct Files {
    char folder[PATH_MAX], source[PATH_MAX + 16], image[PATH_MAX + 16], log[PATH_MAX + 16];
} Files;

/* Returns an error number if the compiler could not be started. */
static int run_compiler(const Source *source, const Files *files, bool *succeeded)
{
    const char *words[MAX_WORDS], *const ending[] = {files->source, "-o", files->image, "-lm", "-lgcc", NULL};
    memcpy((void *)(words + command_words(source, words)), (const void *)ending, sizeof ending);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    pid_t child;
    int cause = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, files->log, O_WRONLY | O_CREAT, 0600);
    cause = cause ? cause : posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    cause = cause ? cause : posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    int status = 0; /* stays so in a host that ignores SIGCHLD: the image then tells */
    while (!cause && waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    *succeeded = !status;
    return cause;
}

static bz_status compile_in(const Source *source, const Files *files, Bytes *image, bz_error *error)
{
    if (!replace_file(AT_FDCWD, files->source, source->text, strlen(source->text)))
        return set_error(error, BZ_COMPILER, "cannot write %s: %s", files->source, strerror(errno));
    bool succeeded;
    int cause = run_compiler(source, files, &succeeded);
    if (cause)
        return set_error(error, cause == ENOENT ? BZ_UNSUPPORTED : BZ_COMPILER,
                         "cannot run the C compiler '%s': %s; install GCC or Clang, or name one in BRAZE_CC",
                         cpu_compiler(), strerror(cause));
    if (succeeded && read_file(AT_FDCWD, files->image, image))
        return BZ_OK;
    Bytes log;
    read_file(AT_FDCWD, files->log, &log);
    set_error(error, BZ_COMPILER, "the C compiler '%s' failed: %s", cpu_compiler(),
              log.size ? log.data : "it gave no result");
    free(log.data);
    return BZ_COMPILER;
}

bz_status cpu_compile(const Source *source, Bytes *image, bz_error *error)
{
    Files files;
    const char *parent = secure_getenv("TMPDIR");
    snprintf(files.folder, sizeof files.folder, "%s/braze-XXXXXX", parent && *parent == '/' ? parent : P_tmpdir);
    if (!mkdtemp(files.folder))
        return set_error(error, BZ_COMPILER, "cannot make the folder %s to compile in: %s", files.folder,
                         strerror(errno));
    snprintf(files.source, sizeof files.source, "%s/kernel.c", files.folder);
    snprintf(files.image, sizeof files.image, "%s/kernel.so", files.folder);
    snprintf(files.log, sizeof files.log, "%s/log", files.folder);
    bz_status status = compile_in(source, &files, image, error);
    unlink(files.source);
    unlink(files.image);
    unlink(files.log);
    rmdir(files.folder);
    return status;
}
