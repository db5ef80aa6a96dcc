/* The device code that the host runs too. */
#pragma once

#include <stdint.h>

#define DEVICE static inline
#define UNROLL

#include "device/mtgp.h"
#include "device/philox.h"
#include "device/special.h"
