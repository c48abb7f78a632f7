#include "kiln/spec.hpp"

#include "support/error.h"
#include "tests/fuzz/target.h"

void read_input(std::string_view input) {
  // A spec may name a file, and the fuzzer should read none.
  if (input.contains("file\"")) return;
  const std::string canonical = kiln::Spec::parse(input).json();
  kiln::ensure(kiln::Spec::parse(canonical).json() == canonical, "a canonical spec is read back as another");
}
