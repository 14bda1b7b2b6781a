# Generates the kernels of cases/ at build time and builds them into a library; ctest checks them.
cmake_minimum_required(VERSION 3.20)
project(autograd_compiler LANGUAGES C)

if(NOT DEFINED ENV{VIRTUAL_ENV} AND EXISTS "${PROJECT_SOURCE_DIR}/.venv")
  set(Python3_ROOT_DIR "${PROJECT_SOURCE_DIR}/.venv")
endif()
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

execute_process(COMMAND "${Python3_EXECUTABLE}" -c "import cffi, islpy, lark, numpy, opt_einsum"
  RESULT_VARIABLE missing ERROR_QUIET)
if(missing)
  message(FATAL_ERROR "${Python3_EXECUTABLE} lacks the compiler's dependencies. Run `pip install .` "
    "first, or name another Python with -DPython3_EXECUTABLE.")
endif()

# Run this checkout's compiler, whatever is installed, and write only into the build folder.
set(AUTOGRAD_COMPILER_COMMAND "${CMAKE_COMMAND}" -E env
  "PYTHONPATH=${PROJECT_SOURCE_DIR}"
  "PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache"
  "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache"
  "${Python3_EXECUTABLE}" -m autograd_compiler)
set(AutogradCompiler_DIR "${PROJECT_SOURCE_DIR}/autograd_compiler/cmake")
find_package(AutogradCompiler REQUIRED)

set(KERNEL_TARGET native CACHE STRING "The CPU to tune the kernels for")
autograd_add_library(kernels CASES cases TARGET ${KERNEL_TARGET})
add_subdirectory(examples/c_fit)

enable_testing()
add_test(NAME check
  COMMAND ${AUTOGRAD_COMPILER_COMMAND} check "${PROJECT_SOURCE_DIR}/cases"
    -o "${PROJECT_BINARY_DIR}/kernels_generated" --target ${KERNEL_TARGET})
add_test(NAME c_fit COMMAND c_fit)
