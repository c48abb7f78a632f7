add_executable(kiln_embedding_bench embedding.cpp)
set_target_properties(kiln_embedding_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(kiln_embedding_bench PRIVATE kiln fmt::fmt ${CMAKE_DL_LIBS})
kiln_warnings(kiln_embedding_bench)
