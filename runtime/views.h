#pragma once

#include <string_view>

#include "runtime/driver.h"

/// The checks on callers' views, which allocate nothing unless they refuse.
namespace kiln::runtime {

/// The bytes by which a place lies past an aligned address.
std::int64_t misalignment(const MemoryView& memory);

/// Where `memory` lies, once it is known to be the driver's and to span the bytes from `first` up to `end`, counted
/// from it. Otherwise refuses, naming it `name`.
Location locate(const Driver& driver, const MemoryView& memory, std::int64_t first, std::int64_t end,
                std::string_view name);

/// A caller's tensor, and the addresses that it spans.
struct Footprint {
  const TensorView* view;
  const void* space;
  std::int64_t origin;
  std::int64_t first;
  std::int64_t end;

  static Footprint of(const Driver& driver, const TensorView& view, std::string_view name);

  bool overlaps(const Footprint& other) const;
  /// Whether the two are one tensor, element for element.
  bool coincides(const Footprint& other) const;
};

}  // namespace kiln::runtime
