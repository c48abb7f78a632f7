#include "runtime/scratch_pool.h"

#include <algorithm>

namespace kiln::runtime {

Handle ScratchPool::borrow(Driver& driver, void* stream, std::int64_t bytes) {
  constexpr std::size_t kMaxIdle = 8;
  std::list<Block> lent;
  {
    const std::scoped_lock lock(mutex_);
    const auto last = std::ranges::find(idle_, stream, &Block::stream);
    if (last != idle_.end()) lent.splice(lent.begin(), idle_, last);
  }
  if (lent.empty() || lent.front().bytes < bytes) {
    lent.clear();
    lent.push_back({stream, bytes, driver.allocate(bytes)});
  }
  void* const memory = lent.front().memory.get();
  return {memory, [this, lent = std::move(lent)](void*) mutable {
            const std::scoped_lock lock(mutex_);
            idle_.splice(idle_.begin(), lent);
            if (idle_.size() > kMaxIdle) idle_.pop_back();
          }};
}

}  // namespace kiln::runtime
