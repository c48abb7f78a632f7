kiln_layer(passes kiln_ir)
