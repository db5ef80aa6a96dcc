#include "ops/op.h"

const Family ORDER_OPS = {"Order"};
