/* Lowering: a scheduled group becomes a kernel. */
#pragma once

#include "kernel/kernel.h"
#include "plan/plan.h"

Kernel *lower_group(Plan *plan, const Group *group);
