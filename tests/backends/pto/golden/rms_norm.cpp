// Reads tiling_info.bin and input.bin, and writes output.bin.
// They are in the folder that the argument names, or else in this one.
#include "rms_norm.hpp"
#include "tinsmith_driver.hpp"

using namespace tinsmith;

int main(int argc, char **argv) {
    const std::string folder = argc > 1 ? argv[1] : ".";
    Buffer tiling(4 * sizeof(int64_t));
    read_file(folder + "/tiling_info.bin", {tiling});
    const int64_t rows_extent = tiling.as<int64_t>()[0];
    const int64_t columns_extent = tiling.as<int64_t>()[1];
    Buffer x_data(elements({rows_extent, columns_extent}) * sizeof(half));
    Buffer y_data(elements({rows_extent, columns_extent}) * sizeof(half));
    read_file(folder + "/input.bin", {x_data});
    if (!rms_norm_kernel(x_data.as<half>(), y_data.as<half>(), tiling.as<int64_t>())) {
        fail("the tiling is beyond the capacity of rms_norm, 16x1024 or 1x16384");
    }
    write_file(folder + "/output.bin", {y_data});
}
