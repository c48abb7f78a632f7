#pragma once

#include <optional>
#include <vector>

#include "ir/index.h"

namespace kiln::ir {

/// The conditions known to hold at some place, and what follows from them. Its answers are sound, not complete.
class Facts {
 public:
  void assume(const Condition& condition);

  /// Contains every value that `index` can take here. Empty if the place is shown to be unreachable.
  Interval range(const Index& index) const;
  std::optional<bool> decide(const Condition& condition) const;

 private:
  std::vector<Condition> conditions_;
};

}  // namespace kiln::ir
