# cmake -S . -B build -DAutogradCompiler_DIR="$(autograd-compiler --cmake-dir)"
# cmake --build build && build/c_fit
cmake_minimum_required(VERSION 3.18)
project(c_fit LANGUAGES C)

find_package(AutogradCompiler REQUIRED)
autograd_add_library(wave_kernels CASES wave_loss.json wave_gradient.json)

add_executable(c_fit main.c)
target_link_libraries(c_fit PRIVATE wave_kernels m)
