/* What a program's data can do wrong. A kernel never traps: it leaves a report, and goes on with a harmless value. */
#pragma once

#include "base/job.h"

typedef enum Fault {
    NO_FAULT,
    FAULT_ZERO_DIVISION,
    FAULT_INDEX,
    FAULT_PROBABILITY,
    FAULT_DISTRIBUTION,
    FAULT_OVERFLOW,
    FAULT_NEGATIVE_POWER,
    FAULT_RANGE
} Fault;

/* A kernel writes it in one piece, so that the words of two faults never mix. */
typedef struct FaultReport {
    _Alignas(16) uint64_t origin; /* from fault_origin; 0 if there was no fault */
    int64_t culprit;              /* the index */
} FaultReport;

/* All that is known of a fault before it happens, in one word. `statement` may be NONE. */
uint64_t fault_origin(Fault fault, int statement, int64_t bound);
int fault_statement(FaultReport report);
const char *fault_message(Job *job, FaultReport report);
