#include "codegen/transposition.h"

#include <fmt/format.h>

#include <algorithm>

namespace kiln::codegen {
namespace {

/// Of `a` and `b`, in turn, the blocks of `block` lanes that are even, or else odd.
std::string interleave(const std::string& a, const std::string& b, int block, bool odd, int lanes) {
  std::vector<int> picked;
  picked.reserve(lanes);
  for (int lane = 0; lane < lanes; ++lane)
    picked.push_back(((lane & block) != 0 ? lanes : 0) + (lane & ~block) + (odd ? block : 0));
  return fmt::format("__builtin_shufflevector({}, {}, {})", a, b, fmt::join(picked, ", "));
}

}  // namespace

bool is_column(const kir::Kernel& kernel, const kir::Pick& pick) {
  return pick.lanes.size() >= 4 && std::ranges::all_of(pick.lanes, [&](const kir::Lane& one) {
           return one.lane == pick.lanes.front().lane && kernel.type(one.source).lanes == std::ssize(pick.lanes) &&
                  std::ranges::count(pick.lanes, one) == 1;
         });
}

Expression column(std::span<const Expression> rows, int lane, Prelude& prelude) {
  const kir::Type type = rows.front().type;
  const auto row = [](int number) { return fmt::format("r{:x}", number); };
  std::vector<std::string> parameters;
  parameters.reserve(rows.size());
  for (int number = 0; number < type.lanes; ++number) parameters.push_back("$T " + row(number));
  std::string text = fmt::format("$T $self({}) {{\n", join(parameters));
  for (int block = type.lanes / 2; block > 0; block /= 2) {
    for (int first = 0; first < block; ++first) {
      text += fmt::format("  {} = {};\n", row(first),
                          interleave(row(first), row(first + block), block, (lane & block) != 0, type.lanes));
    }
  }
  return call(prelude.define(fmt::format("column{}", lane), type, text + "  return r0;\n}"), rows, type);
}

}  // namespace kiln::codegen
