/* Lowering: a scheduled group becomes a kernel. */
#pragma once

#include "kernel/kernel.h"
#include "plan/plan.h"

/* The schedule need not be the group's own. */
Kernel *lower_group(Plan *plan, int number, const Schedule *schedule);
