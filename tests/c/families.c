/* Runs one kernel of each family on the GPU, at uneven sizes, and compares it with the interpreter. */
#include <math.h>

#include "check.h"

#define GRAPH(body)                                                                                           \
    "graph(%x : Tensor):\n %0 : int[] = prim::Constant[value=[0]]()\n %1 : int = prim::Constant[value=1]()\n" \
    " %first : int = prim::Constant[value=0]()\n" body

static const struct {
    const char *schedule, *text;
    int64_t sizes[2];
} CASES[] = {
    {"pointwise:", GRAPH("%y : Tensor = aten::exp(%x)\n return (%y)"), {301, 13}},
    {"vector",
     GRAPH("%w : Tensor = aten::slice(%x, %1, %first, %1, %1)\n %y : Tensor = aten::mul(%x, %w)\n return (%y)"),
     {5999, 49}},
    {"tile:", GRAPH("%t : Tensor = aten::t(%x)\n %y : Tensor = aten::contiguous(%t)\n return (%y)"), {523, 517}},
    {"row:", GRAPH("%y : Tensor = aten::softmax(%x, %1)\n return (%y)"), {5, 2048}},
    {"row phased staged prefetched:", GRAPH("%y : Tensor = aten::softmax(%x, %1)\n return (%y)"), {3, 50257}},
    {"row phased staged prefetched:", GRAPH("%y : Tensor = aten::softmax(%x, %1)\n return (%y)"), {2, 140817}},
    {"row phased staged requested:",
     GRAPH("%w : Tensor = aten::select(%x, %first, %1)\n %z : Tensor = aten::mul(%x, %w)\n"
           " %y : Tensor = aten::softmax(%z, %1)\n return (%y)"),
     {5, 11729}},
    {"column staged:", GRAPH("%y : Tensor = aten::softmax(%x, %first)\n return (%y)"), {50, 4499}},
    {"column: outer block", GRAPH("%y : Tensor = aten::softmax(%x, %first)\n return (%y)"), {64, 4499}},
    {"column: outer block", GRAPH("%y : Tensor = aten::softmax(%x, %first)\n return (%y)"), {64, 4500}},
    {"part block", GRAPH("%y : Tensor = aten::var(%x)\n return (%y)"), {3, 99991}},
    {"column:", GRAPH("%y : Tensor = aten::amax(%x, %0)\n return (%y)"), {2100, 131}},
    {"row_and_column",
     GRAPH("%y : Tensor = aten::softmax(%x, %1)\n %z : Tensor = aten::sum(%y, %0)\n return (%z)"),
     {75, 1000}},
};

int main(void)
{
    static float x[300000], y[300000];
    bz_device gpu = {BZ_CUDA, 0};
    for (size_t i = 0; i < COUNT(x); i++)
        x[i] = sinf((float)i);
    for (size_t i = 0; i < COUNT(CASES); i++) {
        bz_executable *fused = compile_text(CASES[i].text, NULL), *reference = compile_text(CASES[i].text, "interpret");
        size_t bytes = (size_t)(CASES[i].sizes[0] * CASES[i].sizes[1]) * sizeof *x, count = 1;
        bz_argument here = tensor_argument(x, BZ_FLOAT32, 2, CASES[i].sizes), there = here;
        there.as.tensor.device = gpu;
        CHECK((there.as.tensor.data = bz_allocate(gpu, NULL, bytes, &error)) &&
              !bz_copy(gpu, NULL, there.as.tensor.data, x, bytes, &error));
        char *plan = bz_describe(fused, &(bz_call){&there, 1}, BZ_EXPLAIN, &error);
        bz_results *got, *expected;
        CHECK(plan && strstr(plan, CASES[i].schedule));
        CHECK(!bz_run(fused, &(bz_call){&there, 1}, &got, &error));
        CHECK(!bz_run(reference, &(bz_call){&here, 1}, &expected, &error));
        const bz_tensor *answer = &expected->items[0].value.as.tensor;
        for (int axis = 0; axis < answer->rank; axis++)
            count *= (size_t)answer->sizes[axis];
        CHECK(!bz_copy(gpu, NULL, y, got->items[0].value.as.tensor.data, count * sizeof *y, &error) &&
              !bz_synchronize(gpu, NULL, &error));
        for (size_t k = 0; k < count; k++)
            CHECK(fabsf(y[k] - ((const float *)answer->data)[k]) <= 1e-5F * fabsf(y[k]));
        bz_free(plan);
        bz_results_free(got);
        bz_results_free(expected);
        bz_release(gpu, NULL, there.as.tensor.data);
        bz_executable_free(fused);
        bz_executable_free(reference);
    }
    return EXIT_SUCCESS;
}
