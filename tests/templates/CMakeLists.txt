find_package(TBB REQUIRED)
kiln_test(templates kiln TBB::tbb)
