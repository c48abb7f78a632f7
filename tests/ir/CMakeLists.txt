find_package(rapidcheck REQUIRED)
kiln_test(ir kiln_ir rapidcheck)
