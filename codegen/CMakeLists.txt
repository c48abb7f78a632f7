kiln_layer(codegen kiln_ir)
