/* Gives a buffer to each member that another kernel reads. The buffers share one workspace: once a kernel has read a
 * temporary for the last time, later ones reuse its place.
 *
 * A plan with extern calls is a model's whole step, whose memory at its peak is what counts. Its results and its large
 * temporaries may lie apart: each is allocated for its first step, and temporaries and inputs are let go after their
 * last.
 */
#include "plan/plan.h"

enum {
    PLACE_ALIGNMENT = 256,  /* a GPU's widest transaction */
    MOST_GAPS = 64,         /* that are searched; the smallest of more is given up */
    LARGE_HOLDING = 1 << 23 /* bytes times steps, that are worth an allocation */
};

typedef struct Place {
    int64_t offset, bytes;
} Place;

typedef LIST(Place) Places;

static void drop_gap(Places *gaps, Place *gap)
{
    *gap = gaps->items[--gaps->count];
}

/* From the smallest gap that is large enough, or else at the end of the workspace. */
static Place take_place(Plan *plan, Places *gaps, int64_t bytes)
{
    Place *best = NULL, *last = NULL;
    for (Place *gap = gaps->items; gap < END_OF(*gaps); gap++) {
        best = gap->bytes >= bytes && (!best || gap->bytes < best->bytes) ? gap : best;
        last = gap->offset + gap->bytes == plan->workspace ? gap : last;
    }
    best = best ? best : last;
    Place place = {best ? best->offset : plan->workspace, bytes};
    if (place.offset > INT64_MAX / 2 - bytes)
        fail(plan->fusion.job, BZ_NO_MEMORY, "the temporaries need more memory than can be addressed");
    plan->workspace = larger(plan->workspace, place.offset + bytes);
    if (best && best->bytes > bytes)
        *best = (Place){best->offset + bytes, best->bytes - bytes};
    else if (best)
        drop_gap(gaps, best);
    return place;
}

/* It joins the gaps on either side. */
static void free_place(Job *job, Places *gaps, Place place)
{
    for (int i = gaps->count - 1; i >= 0; i--) {
        Place *gap = &gaps->items[i];
        if (gap->offset + gap->bytes == place.offset || place.offset + place.bytes == gap->offset) {
            place = (Place){smaller(gap->offset, place.offset), gap->bytes + place.bytes};
            drop_gap(gaps, gap);
        }
    }
    PUSH(job, *gaps, place);
    Place *least = gaps->items;
    for (Place *gap = gaps->items; gap < END_OF(*gaps); gap++)
        least = gap->bytes < least->bytes ? gap : least;
    if (gaps->count > MOST_GAPS)
        drop_gap(gaps, least);
}

void add_temporaries(Plan *plan)
{
    Fusion *fusion = &plan->fusion;
    for (const Member *user = fusion->members.items; user < END_OF(fusion->members); user++) {
        for (const Access *access = user->accesses.items; access < END_OF(user->accesses); access++) {
            Member *member = access->producer == NONE ? NULL : &fusion->members.items[access->producer];
            if (member && member->buffer == NONE && member->group != user->group)
                member->buffer = temporary_buffer(fusion, member->node, access->producer);
        }
    }
}

/* The steps that use a buffer; `first` is NONE if there are none. */
typedef struct Life {
    int first, last;
    bool exposed; /* to a callback */
} Life;

static void note_use(Life *lives, int buffer, int step, bool exposed)
{
    if (buffer != NONE) {
        Life *life = &lives[buffer];
        *life = (Life){life->first == NONE ? step : (int)smaller(life->first, step), (int)larger(life->last, step),
                       life->exposed || exposed};
    }
}

static const Life *find_lives(const Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    Life *lives = NEW(fusion->job, Life, fusion->graph->buffers.count);
    for (int i = 0; i < fusion->graph->buffers.count; i++)
        lives[i].first = NONE;
    for (const Member *member = fusion->members.items; member < END_OF(fusion->members); member++) {
        int step = plan->scheduled[member->group].step;
        note_use(lives, member->buffer, step, false);
        for (const Access *access = member->accesses.items; access < END_OF(member->accesses); access++) {
            const Node *node = graph_node(fusion->graph, access->node);
            note_use(lives,
                     access->producer != NONE  ? fusion->members.items[access->producer].buffer
                     : node->kind == NODE_LOAD ? (int)node->detail
                                               : NONE,
                     step, false);
        }
        for (int i = 0; member->call && i < member->call->reads.count; i++)
            note_use(lives, member->call->reads.items[i], step, member->call->is_callback);
        for (int i = 0; member->call && i < member->call->makes.count; i++)
            note_use(lives, member->call->makes.items[i], step, member->call->is_callback);
    }
    return lives;
}

static void set_apart(Plan *plan, const Life *lives)
{
    Job *job = plan->fusion.job;
    const Graph *graph = plan->fusion.graph;
    for (int i = 0; i < graph->buffers.count; i++) {
        Buffer *buffer = &graph->buffers.items[i];
        Life life = lives[i];
        if (life.first == NONE)
            continue;
        bool large =
            buffer->kind == BUFFER_OUTPUT || buffer->bytes >= LARGE_HOLDING / larger(life.last - life.first + 1, 8);
        buffer->apart = buffer->kind != BUFFER_INPUT && (life.exposed || (large && plan->fusion.options.piecemeal));
        if (buffer->apart)
            PUSH(job, plan->steps.items[life.first].takes, i);
        if (buffer->kind == BUFFER_INPUT || (buffer->apart && buffer->kind == BUFFER_TEMPORARY))
            PUSH(job, plan->steps.items[life.last].drops, i);
    }
}

static int64_t peak_apart(const Plan *plan)
{
    const Buffer *buffers = plan->fusion.graph->buffers.items;
    int64_t held = 0, peak = 0;
    for (const Step *step = plan->steps.items; step < END_OF(plan->steps); step++) {
        for (const int *taken = step->takes.items; taken < END_OF(step->takes); taken++)
            held += buffers[*taken].kind == BUFFER_TEMPORARY ? buffers[*taken].bytes : 0;
        peak = larger(peak, held);
        for (const int *dropped = step->drops.items; dropped < END_OF(step->drops); dropped++)
            held -= buffers[*dropped].kind == BUFFER_TEMPORARY ? buffers[*dropped].bytes : 0;
    }
    return peak;
}

void place_temporaries(Plan *plan)
{
    const Fusion *fusion = &plan->fusion;
    Buffer *buffers = fusion->graph->buffers.items;
    const Life *lives = find_lives(plan);
    if (fusion->graph->externs.count)
        set_apart(plan, lives);
    IntList *made = NEW(fusion->job, IntList, plan->steps.count);
    for (int i = 0; i < fusion->graph->buffers.count; i++)
        if (lives[i].first != NONE && buffers[i].kind == BUFFER_TEMPORARY && !buffers[i].apart)
            PUSH(fusion->job, made[lives[i].first], i);
    Places gaps = {0}, *freed = NEW(fusion->job, Places, plan->steps.count);
    for (int step = 0; step < plan->steps.count; step++) {
        for (const int *number = made[step].items; number < END_OF(made[step]); number++) {
            Place place = take_place(plan, &gaps, round_up(buffers[*number].bytes, PLACE_ALIGNMENT));
            buffers[*number].byte_offset = place.offset;
            PUSH(fusion->job, freed[lives[*number].last], place);
        }
        for (int i = 0; i < freed[step].count; i++)
            free_place(fusion->job, &gaps, freed[step].items[i]);
    }
    plan->peak = plan->workspace + peak_apart(plan);
}
