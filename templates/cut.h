#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ir/index.h"

namespace kiln::templates {

/// The most work-groups in a launch, on any back end.
inline constexpr int64_t kMostGroups = (int64_t{1} << 31) - 1;

/// Cuts a dynamic variable into pieces of one length. A piece of each of several such variables is a brick.
class Cut {
 public:
  /// With `never_empty`, there is a piece even if the size is 0.
  Cut(const ir::Variable& variable, int64_t length, bool never_empty = false)
      : size_(variable.size()),
        count_(max(divide_up(size_, length), never_empty ? 1 : 0)),
        number_(variable.name() + "_brick", std::max<int64_t>(count_.range().high, 2)),
        within_(variable.name(), length) {}

  /// The same cut, for where it makes no more than one piece.
  Cut single() const {
    Cut cut = *this;
    cut.count_ = 1;
    return cut;
  }

  const ir::Variable& number() const { return number_; }  ///< Of the piece. It is used as a uniform.
  const ir::Variable& within() const { return within_; }  ///< Runs over one piece.
  const ir::Index& count() const { return count_; }
  /// Where the piece starts, and how much of the variable is left from there.
  ir::Index first() const { return count_ == 1 ? 0 : ir::Index::uniform(number_, 0) * within_.extent(); }
  ir::Index left() const { return size_ - first(); }

 private:
  ir::Index size_;
  ir::Index count_;
  ir::Variable number_;
  ir::Variable within_;
};

using Cuts = std::vector<Cut>;

/// How many bricks they make.
inline ir::Index count_bricks(const Cuts& cuts) {
  ir::Index count = 1;
  for (const Cut& cut : cuts) count = count * cut.count();
  return count;
}

}  // namespace kiln::templates
