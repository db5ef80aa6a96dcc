#include "ops/op.h"

const Family RESAMPLING_OPS = {"Resampling"};
