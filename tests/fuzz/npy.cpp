#include "cli/npy.h"

#include "tests/fuzz/target.h"

void read_input(std::string_view input) { kiln::cli::decode_npy(input); }
