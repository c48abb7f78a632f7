kiln_layer(support fmt::fmt)
