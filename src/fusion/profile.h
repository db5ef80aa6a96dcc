/* What a target's heuristics know of a fusion group: the memory that it moves, and the digits that its indices cut the
 * space into. Sizes should enter a schedule only through a few classes, so that new sizes find their kernels compiled.
 */
#pragma once

#include "fusion/cost.h"

enum { BLOCK_WORDS = 4 }; /* of Philox */

/* An operand or a result that is about as large as the space. */
typedef struct Transfer {
    AffineId index; /* in memory, of the space's flat index */
    int size;       /* of an element */
    int repeats;    /* neighbours in the space that share an element */
    bool aligned, store, random;
    bool piece; /* of a join or a pad, and so read in a part of the space alone */
} Transfer;

typedef struct Profile {
    Fusion *fusion;
    const Machine *machine;
    const Group *group;
    const Space *space;
    LIST(Transfer) transfers;
    Map digits;     /* of the flat index, as finely as the indices cut it; the strides are their places */
    int64_t grain;  /* divides every size that an index is cut by; 0 if none is cut */
    int widest;     /* of any value that has lanes */
    int load_bytes; /* for each element */
    int narrowest;  /* of any operand, large or small, that is read in sequence */
    bool random;
    int along_rows; /* how many operands are the same for every row */
    bool gathers;   /* some small operand is read with a long stride */
    int lookups;    /* loads of whole rows from places that the data gives */
    int totals;     /* accumulators */
    bool tuples, scatters;
    bool in_patches;
    bool multiplies; /* all that it does for each element is to add to matrix products */
    int join_work;   /* of its dearest scan */
    double work;
    double bytes;        /* that it moves */
    bool outgrows_cache; /* its first results have left the last cache when it ends */
    bool follows_reader; /* the kernel before it read one of its large operands */
    bool in_crowd;       /* it shares a launch with many alike, of other sizes */
} Profile;

/* Cuts the digit that holds this place, if that leaves whole digits. */
void cut_digits(Map *digits, int64_t place);
/* And wherever an index of one variable cuts that. */
void cut_digits_as(Map *digits, const Indices *indices, AffineId index);

Profile profile_group(Fusion *fusion, const Group *group);

/* How a transfer moves as the flat index counts up. */
Stride transfer_stride(const Profile *profile, const Transfer *transfer);
/* And as one axis of a schedule does. */
Stride transfer_stride_along(const Profile *profile, const Transfer *transfer, const Schedule *schedule, int axis);
/* The elements that it typically moves by when the flat index grows by `distance`. */
int64_t transfer_jump(const Profile *profile, const Transfer *transfer, int64_t distance);

/* Each way of cutting vectors into rows needs a kernel of its own. Work that takes less time than its launch cannot
 * repay that, so it does without lanes unless its rows are a round size. */
bool is_launch_bound(const Profile *profile, int64_t row_size);

/* All the digits as one axis. */
Map joined_digits(const Profile *profile);
/* The size of the fastest one. */
int64_t last_digit(const Profile *profile);
/* The axes of a pointwise kernel from the digits: INNER has at least `inner` elements and OUTER `outer`, if they allow,
 * and each further axis a digit. The last of `most` outer axes takes all that is left. */
void nest_axes(const Profile *profile, int64_t inner, int64_t outer, int most, Schedule *schedule);
/* The axes of a tile for the first operand that lies across the results, but for its loops; false if there is none.
 * `otherwise` has no size, or is the digit to take then. */
bool tile_axes(const Profile *profile, MapAxis otherwise, Schedule *schedule);
/* The loops of a tile of these extents along OUTER and INNER, which a direction gave. */
void tile_by_hand(Schedule *schedule, int64_t lanes, const int64_t *sides);
/* The axes of a group with reductions, in the style that its space or else its layout calls for. `wanted` may say. */
Schedule reduction_axes(const Profile *profile, Style wanted);
/* Of results that lie in several runs, how many each has; else 0. */
int64_t result_run(const Profile *profile, const Schedule *schedule);
/* Leaves OUTER one of those runs, and counts them along FURTHER, so that no vector straddles two. */
void cut_results_into_runs(Schedule *schedule);
/* Whether it is so short that one kernel without lanes does best to serve all sizes. */
bool is_small_reduction(const Profile *profile, const Schedule *schedule);
/* Adds the outermost loops of a schedule by rows. */
void wrap_rows_in_blocks(const Profile *profile, Schedule *schedule);
/* How many rows a tile should have for the operands of a reduction that lie across its rows; 0 for no tile. */
int64_t rows_to_tile(const Profile *profile, const Schedule *schedule);
/* In eager PyTorch's layout, neighbours draw from different subsequences, and elements this far apart share a block.
 * 0 if no draw is laid out so. */
int64_t draw_period(const Profile *profile);
/* A reduction of a whole tensor of such draws is free to take together the elements that share a block. */
void reduce_by_blocks(const Profile *profile, Schedule *schedule);
/* patch.c: gives a pointwise or a column schedule a patch, if that spares many loads. The profile's digits then count
 * the patches, and so does a column's axis OUTER. */
void choose_patch(Profile *profile, Schedule *schedule);
/* Cuts the digits so that each lies within the results or within the rows. False if that cannot be done. */
bool separate_digits(Profile *profile);
bool digit_is_kept(const Profile *profile, MapAxis digit);
/* products.c: the axes of a group that multiplies. The results along OUTER share one factor, those along FURTHER the
 * other. */
bool product_axes(const Profile *profile, Schedule *schedule);

typedef struct Factor {
    NodeId node;
    AffineId index;
} Factor;

/* Two 16-bit factors, of which the first is the same all along OUTER, and the second along FURTHER. */
typedef struct MatrixTerm {
    Factor row, weight;
    DType dtype;
} MatrixTerm;

typedef LIST(MatrixTerm) Terms;

/* Those that a product adds at each element; none unless it adds nothing else. `element` is from schedule_index. */
Terms matrix_terms(Fusion *fusion, const Member *product, AffineId element);
bool suits_tensor_cores(const Profile *profile, const Schedule *schedule);

static inline bool is_thin_product(const Schedule *schedule)
{
    return schedule->multiplies && schedule->extents[FURTHER] <= THIN_ROWS;
}

/* The flat index, from the variables of the schedule's axes. */
AffineId schedule_index(Indices *indices, const Schedule *schedule);
