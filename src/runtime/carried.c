/* The kernels that came with an exported program. */
#include <string.h>

#include "runtime/bundle.h"

uint64_t checksum(const char *bytes, size_t size)
{
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ (unsigned char)bytes[i]) * 0x100000001b3;
    return sum;
}

static void digest_source(const Source *source, uint64_t *digest)
{
    digest[0] = checksum(source->text, strlen(source->text));
    digest[1] = hash_bytes(source->text, strlen(source->text));
}

Carried carried_for(Job *job, const Source *source)
{
    Carried carried = {format(job, "%s", source->machine->name)};
    digest_source(source, carried.digest);
    return carried;
}

Bytes carried_image(const bz_executable *executable, const Target *target, const Source *source)
{
    Bytes best = {0};
    uint64_t digest[2];
    if (executable->cargo->kernels.count)
        digest_source(source, digest);
    for (const Carried *kernel = executable->cargo->kernels.items; kernel < END_OF(executable->cargo->kernels);
         kernel++) {
        Machine built;
        if (memcmp(kernel->digest, digest, sizeof digest) != 0 || !target->describe_named(kernel->machine, &built))
            continue;
        if (!strcmp(built.name, source->machine->name))
            return kernel->image;
        best = built.portable && built.generation <= source->machine->generation ? kernel->image : best;
    }
    return best;
}

Machine carried_machine(const bz_executable *executable, const Target *target, Machine own)
{
    Machine best = {.generation = NONE}, built;
    for (const Carried *kernel = executable->cargo->kernels.items; kernel < END_OF(executable->cargo->kernels);
         kernel++)
        if (target->describe_named(kernel->machine, &built) && built.generation <= own.generation &&
            built.generation > best.generation)
            best = built;
    if (best.generation == NONE || target->type == BZ_CPU)
        return best.generation == NONE ? own : best;
    own.cluster = (int)smaller(own.cluster, best.cluster);
    own.wide_cluster = own.cluster;
    own.chains_kernels = own.chains_kernels && best.chains_kernels;
    own.scratch_bytes = smaller(own.scratch_bytes, best.scratch_bytes);
    return own;
}
