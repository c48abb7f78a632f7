find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(random_programs ${sources})
set_target_properties(random_programs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH_USE_ORIGIN ON)
target_include_directories(random_programs PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(random_programs PRIVATE kiln CLI11::CLI11 fmt::fmt Threads::Threads)
kiln_warnings(random_programs)

function(random_programs_test device count)
  add_test(NAME random_programs_${device} COMMAND random_programs --device ${device} --count ${count})
  set_tests_properties(random_programs_${device} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
random_programs_test(cpu 200)
random_programs_test(opencl 20)
random_programs_test(emulated 30)
random_programs_test(cuda 300)

foreach(architecture x86-64-v3 x86-64-v4 aarch64)
  add_test(NAME random_programs_as_${architecture} COMMAND random_programs --device cpu --seed 1000 --count 40)
  set_tests_properties(random_programs_as_${architecture} PROPERTIES ENVIRONMENT KILN_SCHEDULES_OF=${architecture})
endforeach()

# Oclgrind is made the only OpenCL driver. It names the kernel in each report of a race or a stray access.
find_file(KILN_OCLGRIND liboclgrind-rt-icd.so PATHS /usr/lib/oclgrind /usr/local/lib)
function(oclgrind_test name)
  add_test(NAME oclgrind_${name} COMMAND random_programs --device emulated ${ARGN})
  set_tests_properties(oclgrind_${name} PROPERTIES
    ENVIRONMENT "OCL_ICD_VENDORS=${KILN_OCLGRIND};OCLGRIND_DATA_RACES=1;OCLGRIND_LOCAL_MEM_SIZE=49152"
    FAIL_REGULAR_EXPRESSION "Kernel: |OCLGRIND FATAL" SKIP_RETURN_CODE 77)
endfunction()
oclgrind_test(any --count 10)
oclgrind_test(rows --count 15 --template rows)
oclgrind_test(contraction --seed 29 --count 1 --template contraction)
