kiln_layer(plan kiln_support nlohmann_json::nlohmann_json)
