find_package(dlpack REQUIRED)
find_package(TBB REQUIRED)
kiln_layer(runtime kiln_plan dlpack::dlpack TBB::tbb ${CMAKE_DL_LIBS})
