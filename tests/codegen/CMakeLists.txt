kiln_test(codegen kiln_codegen kiln_runtime)

find_program(KILN_PTXAS ptxas PATHS /usr/local/cuda/bin)
target_compile_definitions(test_codegen PRIVATE KILN_PTXAS="${KILN_PTXAS}")
