find_package(rapidcheck REQUIRED)
kiln_test(passes kiln_passes kiln_language kiln_runtime rapidcheck)
