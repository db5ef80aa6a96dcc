#include "graph/fault.h"

#include <inttypes.h>

#include "base/integer.h"
#include "base/text.h"

enum { FAULT_BITS = 3, STATEMENT_BITS = 20, BOUND_SHIFT = FAULT_BITS + STATEMENT_BITS };

static const int64_t LARGEST_BOUND = (int64_t)(UINT64_MAX >> BOUND_SHIFT);

uint64_t fault_origin(Fault fault, int statement, int64_t bound)
{
    uint64_t known = statement + 1 < 1 << STATEMENT_BITS ? (uint64_t)statement + 1 : 0;
    return fault | known << FAULT_BITS | (uint64_t)smaller(bound, LARGEST_BOUND) << BOUND_SHIFT;
}

int fault_statement(FaultReport report)
{
    return (int)(report.origin >> FAULT_BITS & ((1 << STATEMENT_BITS) - 1)) - 1;
}

const char *fault_message(Job *job, FaultReport report)
{
    static const char *const messages[1 << FAULT_BITS] = {
        [FAULT_ZERO_DIVISION] = "division by zero",
        [FAULT_PROBABILITY] = "a probability is not between 0 and 1",
        [FAULT_DISTRIBUTION] = "a distribution's parameter is out of range",
        [FAULT_OVERFLOW] = "a scalar cannot be converted to the tensor's type without overflow",
        [FAULT_NEGATIVE_POWER] = "integers to negative integer powers are not allowed",
        [FAULT_RANGE] = "the data does not fit the range or the size that the op needs",
    };
    Fault fault = (Fault)(report.origin & ((1 << FAULT_BITS) - 1));
    int64_t bound = (int64_t)(report.origin >> BOUND_SHIFT);
    if (fault != FAULT_INDEX)
        return messages[fault] ? messages[fault] : "an unknown fault";
    return format(job, "index %" PRId64 " is out of range for a dimension of size %" PRId64 "%s", report.culprit, bound,
                  bound == LARGEST_BOUND ? " or more" : "");
}
