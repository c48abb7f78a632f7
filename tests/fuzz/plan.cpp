// Bundles and cache entries, which have one format.

#include "plan/serialize.h"
#include "support/digest.h"
#include "tests/fuzz/target.h"

void read_input(std::string_view input) {
  // The checksum is put right, or no mutation would get past it.
  std::string bundle(input);
  const std::size_t checksum = bundle.find('\n') + 1;
  if (checksum + kiln::kDigestLength <= bundle.size()) {
    const std::string_view payload = input.substr(checksum + kiln::kDigestLength);
    bundle.replace(checksum, kiln::kDigestLength, kiln::digest(kiln::digest(payload)));
  }
  kiln::describe(kiln::deserialize(bundle));
}
