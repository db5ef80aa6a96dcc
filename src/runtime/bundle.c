#include "runtime/bundle.h"

Bytes carried_image(const bz_executable *executable, const Source *source)
{
    (void)executable, (void)source;
    return (Bytes){0};
}
