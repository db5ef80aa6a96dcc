/* A plan: the steps that a call takes, over one workspace. */
#pragma once

#include "lower/lower.h"
#include "plan/target.h"

/* A fusion group, on its way to a launch. */
typedef struct Scheduled {
    Schedule schedule;
    Caching caching;
    bool in_crowd;  /* it is one of many small groups, alike and independent */
    Kernel *kernel; /* of one in a crowd */
    int step;
} Scheduled;

/* An extern call; or one launch: of a crowd, whose kernels differ in their arguments alone, or of a few groups. */
typedef struct Step {
    const Kernel *kernel; /* NULL for a call */
    IntList groups;
    int prologues; /* the first so many groups, which each block of the others runs for itself */
    double time;   /* of its work, in that of moving one byte */
    const Extern *call;
    IntList takes,
        drops; /* the buffers that are apart and that it uses first; those, and the inputs, that it uses last */
} Step;

typedef struct Plan {
    Fusion fusion;
    const Target *target;
    const Graph *given;   /* before fusion changed it */
    Scheduled *scheduled; /* by group */
    LIST(Step) steps;
    int64_t workspace; /* bytes; each temporary that is not apart lies in it, at its byte_offset */
    int64_t peak;      /* the most bytes of temporaries at any time */
    int blamed;        /* the statement whose directions were refused, or NONE */
} Plan;

/* Fills in a plan that has its target, and a fusion that is ready for fuse(). */
void plan_graph(Plan *plan);

/* ---- Its stages, in order. Fusion comes after the first. ---- */

void read_wishes(Plan *plan);
void add_temporaries(Plan *plan);
void find_crowds(Plan *plan);
void schedule_groups(Plan *plan);
void list_steps(Plan *plan);
void take_prologues(Plan *plan);
void lower_steps(Plan *plan);
void place_temporaries(Plan *plan);

/* For a step of one group: a slow kernel that serves it at nearly any size. NULL if it has none. */
const Kernel *general_kernel(Plan *plan, const Step *step);
/* Those of the program that it has a part of, in order. */
IntList step_statements(const Plan *plan, const Step *step);
/* The graph, the groups, and each kernel after each pass. */
void plan_dump(Text *text, const Plan *plan);
