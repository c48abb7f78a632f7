kiln_layer(tune kiln_api)
