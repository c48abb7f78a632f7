kiln_test(plan kiln_runtime)
