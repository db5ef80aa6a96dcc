/* One call: finds its prepared plan, takes memory, and takes the steps. */
#include "runtime/run.h"

enum { STACK_BYTES = 8192 }; /* enough that an ordinary repeated call takes nothing from the heap but its results */

static void perform(Job *job, void *context)
{
    Run *run = context;
    Signature signature = sign_call(job, run->executable, run->call, run->aim != LAUNCH);
    if (run->aim == INFER) {
        run->prepared = bare_prepared(job, run->executable, &signature);
        run->signature = signature;
        run->numbers = run->prepared->numbers.items;
        start_results(job, run);
        finish_results(run);
        return;
    }
    if (run->aim == LAUNCH && run->executable->resolved.calls_back && !run->host.call)
        fail(job, BZ_INVALID, "the program has callbacks (" EXTERN_OP "), which only bz_run_hosted can give it");
    run->queue = (Queue){signature.device.index, run->call->stream};
    if (signature.target->enter(&run->queue, &job->error))
        fail_again(job);
    run->signature = signature;
    run->prepared = take_prepared(job, run->executable, run->call, &signature, &run->queue);
    if (run->aim == PREPARE)
        return;
    start_results(job, run);
    take_memory(job, run);
    take_numbers(job, run);
    if (run->prepared->uncompiled)
        interpret(job, run);
    else if (!replay_steps(job, run))
        take_steps(job, run, &run->queue);
    finish_results(run);
}

static bz_status run_call(Run *run, bz_results **results, bz_error *error)
{
    _Alignas(16) char stack[STACK_BYTES];
    Job job;
    job_start(&job, stack, sizeof stack);
    bool kept = !job_run(&job, perform, run) && results;
    release_memory(run, kept);
    if (kept)
        *results = &run->results->given;
    release_prepared(run->prepared);
    if (run->signature.target)
        run->signature.target->leave(&run->queue);
    job_free(&job);
    return copy_error(error, &job.error);
}

static void take_late_fault(Job *job, void *context)
{
    bz_executable *executable = context;
    FaultReport *report = executable->fault, fault = {__atomic_exchange_n(&report->origin, 0, __ATOMIC_ACQUIRE)};
    fault.culprit = __atomic_load_n(&report->culprit, __ATOMIC_RELAXED);
    refuse_fault(job, executable, fault, ", in an earlier call's GPU kernel");
}

bz_status bz_check(bz_executable *executable, bz_error *error)
{
    FaultReport *report = executable->fault;
    if (!report || !__atomic_load_n(&report->origin, __ATOMIC_RELAXED))
        return BZ_OK;
    Job job = {0};
    job_run(&job, take_late_fault, executable);
    job_free(&job);
    return copy_error(error, &job.error);
}

bz_status bz_run_hosted(bz_executable *executable, const bz_call *call, const bz_host *host, bz_results **results,
                        bz_error *error)
{
    if (results)
        *results = NULL;
    bz_status status = bz_check(executable, error);
    return status ? status : run_call(&(Run){executable, call, LAUNCH, host ? *host : (bz_host){0}}, results, error);
}

bz_status bz_run(bz_executable *executable, const bz_call *call, bz_results **results, bz_error *error)
{
    return bz_run_hosted(executable, call, NULL, results, error);
}

bz_status bz_prepare(bz_executable *executable, const bz_call *call, bz_error *error)
{
    return run_call(&(Run){executable, call, PREPARE}, NULL, error);
}

bz_status bz_infer(bz_executable *executable, const bz_call *call, bz_results **results, bz_error *error)
{
    *results = NULL;
    return run_call(&(Run){executable, call, INFER}, results, error);
}
