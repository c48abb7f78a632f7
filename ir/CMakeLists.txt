kiln_layer(ir kiln_plan)
