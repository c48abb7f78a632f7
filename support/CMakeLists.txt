kiln_layer(support fmt::fmt)
target_link_options(kiln_support INTERFACE LINKER:--build-id)
