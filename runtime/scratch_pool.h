#pragma once

#include <list>
#include <mutex>

#include "runtime/driver.h"

namespace kiln::runtime {

/// `Driver::borrow` for an API that has no allocation in stream order. A block is lent again only on the stream that
/// last had it, where new work waits for the old. The driver's handles must put off releasing memory that is in use.
class ScratchPool {
 public:
  Handle borrow(Driver& driver, void* stream, std::int64_t bytes);

 private:
  struct Block {
    void* stream;
    std::int64_t bytes;
    Handle memory;
  };

  std::mutex mutex_;
  std::list<Block> idle_;  ///< The last one returned is first.
};

}  // namespace kiln::runtime
