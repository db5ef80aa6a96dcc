/* Passes a DLTensor of DLPack's own header, from C++. */
#include <cstring>

#include <braze.h>
#include <dlpack.h>

static_assert(sizeof(DLTensor) == sizeof(bz_tensor), "the layouts agree");

int main()
{
    float values[] = {0, 1, 2, 3, 4, 5, 6};
    int64_t shape[] = {3}, strides[] = {2};
    DLTensor tensor = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, strides, sizeof(float)};
    bz_argument input = {BZ_TENSOR, {}};
    std::memcpy(&input.as.tensor, &tensor, sizeof tensor);
    bz_program *program = bz_program_create();
    bz_value x = bz_input_tensor(program, "x", BZ_FLOAT32, 1, nullptr);
    bz_output(program, bz_op(program, "sum", 1, &x));
    bz_executable *executable = bz_compile(program, nullptr, nullptr);
    bz_call call = {&input, 1};
    bz_results *results;
    return !executable || bz_run(executable, &call, &results, nullptr) ||
           *static_cast<float *>(results->items[0].value.as.tensor.data) != 1 + 3 + 5;
}
