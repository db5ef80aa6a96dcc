/* The braze command. Unlike the library it ends the process at the first error. */
#pragma once

#include <stdio.h>
#include <stdnoreturn.h>

#include "braze.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2 };

typedef struct Command {
    const char *graph, *out, *options;
    const char **inputs, **binds, **schedules, **targets;
    size_t input_count, bind_count, schedule_count, target_count;
    bz_device device; /* no type if it was not given */
    uint64_t seed;
    int64_t torch_threads;
    bz_report report;
    bool clear;
} Command;

noreturn void stop(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Stops with the error's message if it has a status. */
void require(const bz_error *error);
/* Zeroed. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
char *printed(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* ---- npy.c ---- */

/* A CPU tensor whose data and sizes are from malloc. Returns NULL, or the reason for refusing the file. */
const char *npy_read(FILE *file, bz_tensor *tensor);
/* From a contiguous CPU tensor, of a type that NumPy has. */
bool npy_write(FILE *file, const bz_tensor *tensor);

/* ---- session.c ---- */

/* A graph with its inputs on their device. */
typedef struct Session {
    const bz_program *program;
    bz_executable *executable;
    bz_argument *inputs;
    bz_call call;
} Session;

typedef enum Data {
    FILES_ONLY, /* every tensor is a file */
    NO_DATA,    /* tensors stay off the device, and may be described */
    MADE_UP     /* a described tensor is filled */
} Data;

Session session_open(const Command *command, Data data);
/* A contiguous copy of a CPU tensor, in another type. It is never released. */
bz_tensor tensor_converted(const bz_tensor *tensor, bz_dtype dtype);
/* Floats in [0.5, 1.5), which suit most functions; integers and bools are 1. Never released. */
bz_tensor tensor_made_up(const bz_tensor *like);
size_t tensor_bytes(const bz_tensor *tensor);

void command_run(const Command *command);
void command_export(const Command *command);
void command_bench(const Command *command);
