#include "ops/op.h"

const Family SCAN_OPS = {"Scans"};
