# The target kiln_llvm: Clang and LLVM as static archives. OpenCL drivers and PyTorch load other versions of LLVM into
# the same process, so whatever links these must not export their symbols.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)

set(clang_archives CodeGen Frontend Driver Parse Serialization Sema APINotes Analysis ASTMatchers Edit AST Lex Basic
                   Support)
list(TRANSFORM clang_archives REPLACE ".+" "${LLVM_LIBRARY_DIR}/libclang\\0.a")
llvm_map_components_to_libnames(llvm_archives NVPTX nativecodegen passes linker coverage lto option frontendopenmp
                                frontenddriver frontendhlsl windowsdriver)

add_library(kiln_llvm INTERFACE)
target_include_directories(kiln_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_compile_options(kiln_llvm INTERFACE -Wno-cpp)  # LLVM includes <ciso646>, which libstdc++ warns of.
target_link_libraries(kiln_llvm INTERFACE ${clang_archives} ${llvm_archives})
target_link_options(kiln_llvm INTERFACE LINKER:--gc-sections LINKER:--as-needed)
if(NOT KILN_SANITIZE)  # A sanitizer's allocator is an archive too, and a program must export it.
  target_link_options(kiln_llvm INTERFACE LINKER:--exclude-libs,ALL)
endif()
