/* Records launches as a CUDA graph. They are captured on a stream of their own, since the legacy one cannot be. */
#include "cuda/cuda.h"
#include "cuda/driver.h"

static bool is_captured(const Queue *queue)
{
    int status = 0;
    return cuda_driver()->cuStreamIsCapturing(queue->stream, &status) || status;
}

static bool start(const Queue *queue, Queue *noted)
{
    const Driver *driver = cuda_driver();
    *noted = (Queue){queue->device};
    if (is_captured(queue) || driver->cuStreamCreate(&noted->stream, NON_BLOCKING))
        return false;
    bool started = !driver->cuStreamBeginCapture_v2(noted->stream, RELAXED_CAPTURE);
    if (!started)
        driver->cuStreamDestroy_v2(noted->stream);
    return started;
}

static void *finish(Queue *noted)
{
    const Driver *driver = cuda_driver();
    void *graph = NULL, *executable = NULL;
    bool failed =
        driver->cuStreamEndCapture(noted->stream, &graph) || driver->cuGraphInstantiateWithFlags(&executable, graph, 0);
    if (graph)
        driver->cuGraphDestroy(graph);
    driver->cuStreamDestroy_v2(noted->stream);
    return failed ? NULL : executable;
}

static bz_status replay(const Queue *queue, void *recording, bz_error *error)
{
    return is_captured(queue)
               ? BZ_UNSUPPORTED
               : cuda_status(cuda_driver()->cuGraphLaunch(recording, queue->stream), "launch a graph", error);
}

static void forget(void *recording)
{
    int mode = set_capture_mode(RELAXED_CAPTURE);
    cuda_driver()->cuGraphExecDestroy(recording);
    set_capture_mode(mode);
}

const Recorder CUDA_GRAPHS = {start, finish, replay, forget};
