kiln_layer(language kiln_ir)
