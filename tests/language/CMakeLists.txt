kiln_test(language kiln_language kiln_runtime)
