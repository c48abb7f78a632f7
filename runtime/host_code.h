#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace kiln::runtime {

/// The best that this processor runs, of those that `cpu_target` knows.
std::string_view host_architecture();

/// `Plan::code` of the host back end, made executable. That code is a position-independent ELF object without
/// writable data, so it loads without LLVM, and any number of threads may run it at once.
class HostCode {
 public:
  /// Runs the work-groups from `first_group` up to `end_group`.
  using Entry = void (*)(void* const* arguments, std::int64_t first_group, std::int64_t end_group);

  explicit HostCode(std::string_view code);

  /// It is valid as long as this object is.
  Entry entry(std::string_view kernel) const;

 private:
  std::unique_ptr<std::byte, std::function<void(std::byte*)>> image_;
};

}  // namespace kiln::runtime
