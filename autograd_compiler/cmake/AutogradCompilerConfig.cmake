# The CMake package of autograd-compiler. `autograd-compiler --cmake-dir` prints its folder.
#
#   find_package(AutogradCompiler REQUIRED)
#   autograd_add_library(<name> [STATIC | SHARED] CASES <file or folder>...
#                        [TARGET generic|avx2|avx512|neon|native] [LANGUAGE C|CXX] [NO_THREADS])
#
# AUTOGRAD_COMPILER_COMMAND is the command that runs the compiler. Set it to override the search.

if(CMAKE_VERSION VERSION_LESS 3.18)
  message(FATAL_ERROR "autograd-compiler needs CMake 3.18 or later")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.18...3.25)

enable_language(C)

if(NOT AUTOGRAD_COMPILER_COMMAND)
  # First the script that was installed with this file, in <prefix>/lib/python3.N/site-packages.
  find_program(AUTOGRAD_COMPILER_COMMAND autograd-compiler
    PATHS "${CMAKE_CURRENT_LIST_DIR}/../../../../../bin" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
  find_program(AUTOGRAD_COMPILER_COMMAND autograd-compiler NO_CMAKE_FIND_ROOT_PATH)
endif()
if(NOT AUTOGRAD_COMPILER_COMMAND)
  set(AutogradCompiler_FOUND FALSE)
  set(AutogradCompiler_NOT_FOUND_MESSAGE
    "The autograd-compiler command is not on PATH. Set AUTOGRAD_COMPILER_COMMAND to it.")
endif()

# The glob pattern that matches only `path`, even if that is "my [old] project".
function(_autograd_literal_pattern result path)
  string(REGEX REPLACE "([[*?])" "[\\1]" pattern "${path}")
  set(${result} "${pattern}" PARENT_SCOPE)
endfunction()

function(autograd_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "STATIC;SHARED;NO_THREADS" "TARGET;LANGUAGE" "CASES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_CASES OR NOT "${arg_LANGUAGE}" MATCHES "^(C|CXX)?$")
    message(FATAL_ERROR "Use: autograd_add_library(<name> [STATIC | SHARED] CASES <path>... "
      "[TARGET <cpu>] [LANGUAGE C|CXX] [NO_THREADS])")
  endif()
  if(NOT arg_TARGET AND CMAKE_CROSSCOMPILING)
    set(arg_TARGET generic)
  elseif(NOT arg_TARGET)
    set(arg_TARGET native)
  endif()
  if(arg_LANGUAGE STREQUAL "CXX")
    if(NOT CMAKE_CXX_COMPILER_LOADED)
      message(FATAL_ERROR "LANGUAGE CXX needs C++: add CXX to the LANGUAGES of project()")
    endif()
    set(lang c++)
    set(suffixes .cc)
  else()
    set(arg_LANGUAGE C)
    set(lang c)
    set(suffixes .c .h)
  endif()

  set(paths)
  foreach(path IN LISTS arg_CASES)
    get_filename_component(path "${path}" ABSOLUTE)
    list(APPEND paths "${path}")
    if(IS_DIRECTORY "${path}")  # a case that is added or removed runs CMake again
      _autograd_literal_pattern(pattern "${path}")
      file(GLOB watched CONFIGURE_DEPENDS "${pattern}/*.[jJ][sS][oO][nN]")
    endif()
  endforeach()

  # A case's files are named by the "name" inside it, which only the compiler can read.
  execute_process(COMMAND ${AUTOGRAD_COMPILER_COMMAND} list ${paths}
    RESULT_VARIABLE status OUTPUT_VARIABLE rows ERROR_VARIABLE errors)
  if(NOT status EQUAL 0)
    message(NOTICE "${errors}")
    message(FATAL_ERROR "autograd-compiler could not read the cases of ${name} (${status})")
  endif()

  get_filename_component(package "${CMAKE_CURRENT_FUNCTION_LIST_DIR}" DIRECTORY)
  _autograd_literal_pattern(package "${package}")
  file(GLOB_RECURSE compiler CONFIGURE_DEPENDS
    "${package}/*.py" "${package}/*.c" "${package}/*.kernel" "${package}/*.lark")
  file(GLOB grammar_of_checkout "${package}/../grammar/*.lark")

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_generated")
  set(sources)
  string(REGEX MATCHALL "[^\n]+" rows "${rows}")
  foreach(row IN LISTS rows)
    string(REGEX MATCH "^([^ ]+) +(.+)$" row "${row}")
    set(function "${CMAKE_MATCH_1}")
    set(case "${CMAKE_MATCH_2}")
    list(TRANSFORM suffixes PREPEND "${folder}/${function}" OUTPUT_VARIABLE files)
    list(APPEND sources ${files})
    foreach(system IN LISTS CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
      if(lang STREQUAL "c" AND EXISTS "${system}/${function}.h")
        message(WARNING "${case}: its header hides ${system}/${function}.h, so change its name")
      endif()
    endforeach()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${case}")
    add_custom_command(OUTPUT ${files}
      COMMAND ${AUTOGRAD_COMPILER_COMMAND} build "${case}" -o "${folder}"
        --target ${arg_TARGET} --lang ${lang}
      # The compiler leaves a file alone if it would not change, so it would stay out of date.
      COMMAND "${CMAKE_COMMAND}" -E touch ${files}
      DEPENDS "${case}" ${compiler} ${grammar_of_checkout}
      COMMENT "Generating ${function}"
      VERBATIM)
  endforeach()

  if(arg_SHARED)
    add_library(${name} SHARED ${sources})
  elseif(arg_STATIC)
    add_library(${name} STATIC ${sources})
  else()
    add_library(${name} ${sources})
  endif()
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  set_target_properties(${name} PROPERTIES
    C_STANDARD 11 C_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  # These follow the project's own flags, so they win: the code is tuned for -O2 in any build type,
  # and its handling of NaN and infinity does not survive fast-math.
  target_compile_options(${name} PRIVATE -O2 -fno-fast-math)
  target_link_libraries(${name} PRIVATE m)
  if(NOT arg_NO_THREADS)
    find_package(OpenMP QUIET COMPONENTS ${arg_LANGUAGE})
    if(OpenMP_${arg_LANGUAGE}_FOUND)
      target_link_libraries(${name} PRIVATE OpenMP::OpenMP_${arg_LANGUAGE})
    else()
      message(STATUS "OpenMP was not found, so the kernels of ${name} use one thread")
    endif()
  endif()
endfunction()

cmake_policy(POP)
