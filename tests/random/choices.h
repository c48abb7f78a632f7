#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <random>
#include <vector>

namespace kiln::random {

using std::int64_t;

/// The source of every decision about a program. Decisions are numbers, of which 0 is always the plainest, so a failure
/// shrinks by deleting and lowering them: any list of numbers gives a valid program.
///
/// Two draws never share a function call's arguments, whose order differs between compilers.
class Choices {
 public:
  explicit Choices(std::uint64_t seed) : engine_(seed) {}
  /// Repeats these decisions, and then decides 0.
  explicit Choices(std::vector<int64_t> script) : script_(std::move(script)) {}

  const std::vector<int64_t>& made() const { return made_; }

  int64_t below(int64_t count) {
    const int64_t scripted = made_.size() < script_.size() ? script_[made_.size()] : 0;
    return made_.emplace_back(engine_ ? static_cast<int64_t>((*engine_)() % count) : std::min(scripted, count - 1));
  }
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t count) { return below(count) == count - 1; }

  template <class Item>
  Item among(const std::vector<Item>& items) {
    return items[below(std::ssize(items))];
  }
  template <class Item>
  Item among(std::initializer_list<Item> items) {
    return among(std::vector(items));
  }
  template <class Item>
  std::vector<Item> shuffled(std::vector<Item> items) {
    for (int64_t i = 0; i + 1 < std::ssize(items); ++i) std::swap(items[i], items[between(i, std::ssize(items) - 1)]);
    return items;
  }

 private:
  std::optional<std::mt19937_64> engine_;
  std::vector<int64_t> script_;
  std::vector<int64_t> made_;
};

}  // namespace kiln::random
