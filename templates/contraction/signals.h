#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"

namespace kiln::templates::contraction {

/// Lets some threads of a work-group wait for numbered events that others cause. Event `n` has the signal
/// `n % slots`, so it may be awaited only after event `n - slots` has happened, and before `n + slots` can.
class Signals {
 public:
  /// Each event takes this many arrivals. A barrier must come before the first.
  Signals(kir::Builder& builder, const std::string& name, int slots, int arrivals);

  kir::Address address(const ir::Index& event) const;
  /// The events from `-slots` to -1 have happened from the start.
  void await(const ir::Index& event) const;
  void arrive(const ir::Index& event, const std::vector<ir::Condition>& wanted = {}) const;

 private:
  kir::Builder& builder_;
  int slots_;
  kir::BufferId buffer_;
};

}  // namespace kiln::templates::contraction
