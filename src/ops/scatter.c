#include "ops/op.h"

const Family SCATTER_OPS = {"Indexed writes"};
