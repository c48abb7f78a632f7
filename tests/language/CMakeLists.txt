kiln_test(language kiln_language)
