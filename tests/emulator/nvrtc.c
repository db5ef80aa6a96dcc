/* Stands in for NVRTC: builds a kernel for the host with the C++ compiler. Its "machine code" is a size, then a shared
 * library. SANITIZERS and PRELUDE come from the build. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma GCC visibility push(default)

typedef struct Program {
    char *source, *output; /* the library, or the compiler's complaint */
    size_t size;
} Program;

int nvrtcVersion(int *major, int *minor)
{
    *major = 13;
    const char *chosen = getenv("EMULATED_NVRTC_MINOR");
    *minor = chosen ? (int)strtol(chosen, NULL, 10) : 0;
    return 0;
}

static const int GENERATIONS[] = {80, 89, 90};

int nvrtcGetNumSupportedArchs(int *count)
{
    *count = sizeof GENERATIONS / sizeof *GENERATIONS;
    return 0;
}

int nvrtcGetSupportedArchs(int *generations)
{
    memcpy(generations, GENERATIONS, sizeof GENERATIONS);
    return 0;
}

int nvrtcCreateProgram(Program **program, const char *source)
{
    *program = calloc(1, sizeof **program);
    return !*program || !((*program)->source = strdup(source));
}

int nvrtcDestroyProgram(Program **program)
{
    free((*program)->source);
    free((*program)->output);
    free(*program);
    return 0;
}

static void take_file(Program *program, const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END))
        abort();
    long size = ftell(file);
    if (size < 0)
        abort();
    program->size = (size_t)size;
    program->output = malloc(program->size + 1);
    if (!program->output || fseek(file, 0, SEEK_SET) || fread(program->output, 1, program->size, file) != program->size)
        abort();
    fclose(file);
}

int nvrtcCompileProgram(Program *program, int count, const char *const *options)
{
    if (!count || strtol(strrchr(options[0], '_') + 1, NULL, 10) > GENERATIONS[2])
        return (program->size = strlen(program->output = strdup("invalid value for --gpu-architecture"))) > 0;
    char source[] = "/tmp/braze-emulator-XXXXXX.cpp", library[64], log[64];
    FILE *file = fdopen(mkstemps(source, 4), "w");
    if (!file)
        abort();
    const char *name = strstr(strstr(program->source, "__global__"), "braze_"),
               *cluster = strstr(program->source, "__cluster_dims__(");
    fprintf(file, "%s\nextern \"C\" void entry(const void *a) { call_kernel(%.*s, a); }\nint cluster_size = %ld;\n",
            program->source, (int)strcspn(name, "("), name, cluster ? strtol(strchr(cluster, '(') + 1, NULL, 10) : 1);
    fclose(file);
    snprintf(library, sizeof library, "%s.so", source);
    snprintf(log, sizeof log, "%s.log", source);
    char *words[] = {"c++",
                     "-std=c++17",
                     "-w",
                     "-fwrapv",
                     "-fno-strict-aliasing",
                     "-fno-exceptions",
                     "-ffp-contract=off",
                     SANITIZERS,
                     "-fno-sanitize-recover=all",
                     "-fno-gnu-unique",
                     "-fPIC",
                     "-shared",
                     "-nostdlib",
                     "-include",
                     PRELUDE,
                     source,
                     "-o",
                     library,
                     "-lm",
                     "-lgcc",
                     NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int status = 1;
    if (!posix_spawnp(&child, words[0], &actions, NULL, words, environ))
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    take_file(program, status ? log : library);
    unlink(source);
    unlink(library);
    unlink(log);
    return status;
}

int nvrtcGetProgramLogSize(const Program *program, size_t *size)
{
    *size = program->size;
    return 0;
}

int nvrtcGetProgramLog(const Program *program, char *log)
{
    memcpy(log, program->output, program->size);
    return 0;
}

int nvrtcGetCUBINSize(const Program *program, size_t *size)
{
    *size = sizeof program->size + program->size;
    return 0;
}

int nvrtcGetCUBIN(const Program *program, char *cubin)
{
    return nvrtcGetProgramLog(program, mempcpy(cubin, &program->size, sizeof program->size));
}

int nvrtcGetPTXSize(const Program *program, size_t *size) __attribute__((alias("nvrtcGetCUBINSize")));
int nvrtcGetPTX(const Program *program, char *ptx) __attribute__((alias("nvrtcGetCUBIN")));
