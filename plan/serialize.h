#pragma once

#include <string>
#include <string_view>

#include "plan/plan.h"

namespace kiln {

/// What a stored plan starts with.
inline constexpr std::string_view kBundleMagic = "kiln bundle ";
/// The most bytes that a stored plan can have.
inline constexpr std::size_t kMaxBundleBytes = std::size_t{1} << 28;

/// A plan as bytes, with a version and a checksum: a bundle, or an entry of the cache. The checksum also covers `key`,
/// so that the bytes are read back only under that same key.
std::string serialize(const Plan& plan, std::string_view key = {});

/// Refuses bytes that are no plan, are damaged, or have another version.
Plan deserialize(std::string_view bytes, std::string_view key = {});

/// All of a plan but its code, as JSON.
std::string describe(const Plan& plan);
std::string describe(const Target& target);

}  // namespace kiln
