#include "ops/op.h"

const Family CONVOLUTION_OPS = {"Convolutions"};
