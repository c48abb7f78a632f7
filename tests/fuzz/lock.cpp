#include "compiler/lock_file.h"
#include "support/error.h"
#include "tests/fuzz/target.h"

void read_input(std::string_view input) {
  using namespace kiln::compiler;
  const std::vector<LockEntry> entries = parse_lock(input);
  kiln::ensure(parse_lock(format_lock(entries)).size() == entries.size(), "a lock file loses entries when rewritten");
}
