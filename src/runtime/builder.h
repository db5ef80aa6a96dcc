/* The public handle of a program. */
#pragma once

#include "program/program.h"

struct bz_program {
    Job job; /* owns the program; its error is the one that sticks */
    Program program;
    LIST(bz_kind) kinds; /* of each argument of a call */
    int line;
};
