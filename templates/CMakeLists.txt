kiln_layer(templates kiln_ir)
