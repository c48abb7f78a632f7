#pragma once

#include <map>
#include <string>

#include "ir/builder.h"
#include "templates/template.h"

namespace kiln::templates {

inline constexpr int kCacheLineBytes = 64;
/// A CPU gains nothing by writing a smaller tensor past its caches.
inline constexpr int64_t kLeastStreamedBytes = int64_t{6} << 20;

/// A buffer, with what vector accesses need to know about it.
struct Region {
  kir::BufferId buffer = 0;
  ir::Interval span;      ///< The positions that may be read.
  int64_t offset = 0;     ///< The elements by which position 0 lies past an aligned address.
  int64_t lookahead = 0;  ///< Unless 0, each load also asks for the memory this many elements past it.
};

/// A builder for one kernel of a problem, which also knows where that problem's tensors are.
class Emitter : public kir::Builder {
 public:
  /// The grid is that of one brick, if `memory` has bricks.
  Emitter(const Problem& problem, const Memory& memory, Grid grid);

  const Problem& problem() const { return problem_; }
  const Target& target() const { return problem_.target; }

  /// A tensor of the program. It becomes a parameter at its first mention.
  Region tensor(ir::TensorId id);
  /// Any other buffer, whose `elements` is its size. A place in the workspace is one parameter, however often it comes.
  Region region(kir::Buffer buffer);

  kir::BufferId add_local(std::string name, DType element, int64_t elements);
  /// Runs `body` on the numbers below `total` that are in share `share`, each share being `length` of them.
  void for_share(const std::string& name, const ir::Index& share, int64_t length, int64_t total,
                 const std::function<void(const ir::Index&)>& body);
  /// The same for every `step`th number from `first` on.
  void for_turns(const std::string& name, const ir::Index& first, int64_t step, int64_t total,
                 const std::function<void(const ir::Index&)>& body);
  /// A loop whose trips depend on run-time sizes.
  kir::Values repeat_for_sizes(const std::string& name, const ir::Index& trips, const kir::Values& initial,
                               const Body& body);
  /// Gives the cuts' numbers their values in one of their bricks.
  void enter_brick(const Cuts& cuts, const ir::Index& brick);
  /// How many values of a variable of the domain lie inside its tensors, in this work-group's brick.
  ir::Index values_inside(const ir::Variable& variable) const;
  /// From now on, the loads of a tensor have this `lookahead`.
  void look_ahead(ir::TensorId id, int64_t elements);
  /// Lets the next trip of a loop write local memory again, if the kernel has any.
  void release_local_memory();
  /// Marks the large tensors that have been written so far as `streamed`.
  void stream_outputs();

 private:
  void for_range(const ir::Variable& counter, const ir::Index& begin, const ir::Index& end, int64_t step,
                 const std::function<void(const ir::Index&)>& body);
  kir::BufferId add_to_brick(kir::Buffer buffer);

  const Problem& problem_;
  const Memory& memory_;
  std::map<ir::TensorId, Region> tensors_;
  ir::Index brick_;
};

/// A smaller tensor is likely to be in a CPU's own cache already.
bool is_worth_prefetching(const TensorType& type);

/// Where an element lies, relative to element 0.
ir::Index position(const ir::SizedType& type, const std::vector<ir::Index>& subscripts);

/// The conditions for an element to exist, without those that the ranges of the subscripts prove.
std::vector<ir::Condition> bounds(const ir::SizedType& type, const std::vector<ir::Index>& subscripts);

}  // namespace kiln::templates
