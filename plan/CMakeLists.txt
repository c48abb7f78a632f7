kiln_layer(plan kiln_support)
