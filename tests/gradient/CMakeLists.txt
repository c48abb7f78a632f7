kiln_test(gradient kiln_language kiln_passes)
