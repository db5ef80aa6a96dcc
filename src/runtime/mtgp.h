/* MTGP32 (Saito and Matsumoto, "Variants of Mersenne Twister suitable for graphic processors", 2013). */
#pragma once

#include "braze.h"
#include "device/host.h"

extern const MtgpParameters MTGP_PARAMETERS[MTGP_STATES];
