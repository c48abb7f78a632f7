kiln_test(compiler kiln_compiler)
