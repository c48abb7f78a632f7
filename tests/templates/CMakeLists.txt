kiln_test(templates kiln)
