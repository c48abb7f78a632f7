include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)
kiln_layer(codegen kiln_ir)
target_link_libraries(kiln_codegen PRIVATE kiln_llvm)
