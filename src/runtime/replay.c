/* The option cudagraphs. The second call with the same addresses and numbers is recorded, and later ones are queued as
 * one graph. Any other call takes its steps one by one, and so does a thread that finds another here. */
#include <string.h>

#include "runtime/run.h"

typedef struct Attempt {
    Run *run;
    Queue noted;
    bool replayed;
} Attempt;

static const uint64_t *words_of(Job *job, const Run *run)
{
    const Prepared *prepared = run->prepared;
    uint64_t *words = NEW(job, uint64_t, replay_word_count(prepared)), *next = words;
    *next++ = (uintptr_t)run->workspace | 1; /* never as in a place that is unused */
    for (int i = 0; i < prepared->buffer_count; i++)
        *next++ = (uintptr_t)run->addresses[i];
    for (int i = 0; i < prepared->numbers.count; i++)
        *next++ = (uint64_t)run->numbers[i].integer;
    return words;
}

static void note_steps(Job *job, void *context)
{
    Attempt *attempt = context;
    Run unhosted = *attempt->run;
    unhosted.host = (bz_host){0};
    take_steps(job, &unhosted, &attempt->noted);
}

static void record(Job *job, Attempt *attempt, Replay *replay)
{
    const Recorder *recorder = attempt->run->prepared->recorder;
    if (!recorder->start(&attempt->run->queue, &attempt->noted))
        return;
    bz_status status = job_run(job, note_steps, attempt);
    void *recording = recorder->finish(&attempt->noted);
    if (status && recording)
        recorder->forget(recording);
    if (status)
        fail_again(job);
    replay->recording = recording;
}

static void try_replay(Job *job, void *context)
{
    Attempt *attempt = context;
    Prepared *prepared = attempt->run->prepared;
    const uint64_t *words = words_of(job, attempt->run);
    size_t bytes = (size_t)replay_word_count(prepared) * sizeof *words;
    Replay *replay = prepared->replays;
    while (replay < prepared->replays + REPLAYS && memcmp(replay->words, words, bytes) != 0)
        replay++;
    if (replay == prepared->replays + REPLAYS) {
        replay = &prepared->replays[prepared->oldest_replay];
        prepared->oldest_replay = (prepared->oldest_replay + 1) % REPLAYS;
        if (replay->recording)
            prepared->recorder->forget(replay->recording);
        *replay = (Replay){memcpy(replay->words, words, bytes)};
        return;
    }
    if (!replay->recording)
        record(job, attempt, replay);
    bz_status status = replay->recording
                           ? prepared->recorder->replay(&attempt->run->queue, replay->recording, &job->error)
                           : BZ_UNSUPPORTED;
    if (status && status != BZ_UNSUPPORTED)
        fail_again(job);
    attempt->replayed = !status;
}

bool replay_steps(Job *job, Run *run)
{
    Prepared *prepared = run->prepared;
    if (!prepared->recorder || prepared->steps.count < 2 || atomic_exchange(&prepared->replaying, true))
        return false;
    Attempt attempt = {run};
    bz_status status = job_run(job, try_replay, &attempt);
    atomic_store(&prepared->replaying, false);
    if (status)
        fail_again(job);
    return attempt.replayed;
}
