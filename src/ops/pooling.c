#include "ops/op.h"

const Family POOLING_OPS = {"Pooling"};
