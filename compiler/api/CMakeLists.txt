kiln_layer(api kiln_compiler)
target_compile_definitions(kiln_api PRIVATE KILN_VERSION="${PROJECT_VERSION}")
