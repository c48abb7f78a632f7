#include "plan/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace kiln {
namespace {

using Wide = __int128;

/// Decides whether whole multiples of some steps, each between 0 and a limit, can add up to a total.
class Sums {
 public:
  void add(std::int64_t step, Wide limit) {
    if (step == 0 || limit == 0) return;
    Term* const end = terms_.data() + count_;
    Term* const place = std::find_if(terms_.data(), end, [&](const Term& term) { return term.step <= step; });
    if (place != end && place->step == step) {
      place->limit += limit;
      return;
    }
    std::move_backward(place, end, end + 1);
    *place = {step, limit};
    ++count_;
  }

  bool may_reach(Wide total) {
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].reach = terms_[i].step * terms_[i].limit + terms_[i + 1].reach;
      terms_[i].divisor = std::gcd(terms_[i].step, terms_[i + 1].divisor);
    }
    return search(0, total);
  }

 private:
  struct Term {
    std::int64_t step = 0;
    Wide limit = 0;
    Wide reach = 0;            ///< The greatest sum of this term and those after it.
    std::int64_t divisor = 0;  ///< Of every such sum.
  };

  bool search(int first, Wide total) {
    const Term& term = terms_[first];
    if (total == 0) return true;
    if (total < 0 || total > term.reach || total % term.divisor != 0) return false;
    const Wide rest = terms_[first + 1].reach;
    for (Wide times = std::min(term.limit, total / term.step); times >= 0 && total - times * term.step <= rest;
         --times) {
      if (--budget_ < 0 || search(first + 1, total - times * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * kMaxRank + 2> terms_;  ///< Longest step first, and then one that is all zeros.
  int count_ = 0;
  int budget_ = 100'000;
};

}  // namespace

Extent Extent::of(const TensorView& view) {
  const int size = size_of(view.dtype());
  Extent extent{0, size};
  for (std::size_t d = 0; d < view.rank(); ++d) {
    if (view.shape()[d] == 0) return {0, 0};
    const std::int64_t reach = (view.shape()[d] - 1) * view.strides()[d] * size;
    (reach < 0 ? extent.first : extent.end) += reach;
  }
  return extent;
}

bool overlap(const TensorView& a, const TensorView& b, std::int64_t distance) {
  // Walking up from the first byte of `a` and down from the last byte of `b`, the two walks must meet.
  Sums sums;
  for (const TensorView* view : {&a, &b}) {
    const int size = size_of(view->dtype());
    sums.add(1, size - 1);
    for (std::size_t d = 0; d < view->rank(); ++d) {
      if (view->shape()[d] == 0) return false;
      sums.add(std::abs(view->strides()[d]) * size, view->shape()[d] - 1);
    }
  }
  return sums.may_reach(Wide{distance} + Extent::of(b).end - 1 - Extent::of(a).first);
}

bool overlaps_itself(const TensorType& type) {
  if (type.elements() == 0) return false;
  // Two subscripts that collide differ first in some dimension, by at least 1, and in each later one by any amount.
  for (std::size_t first = 0; first < type.shape.size(); ++first) {
    if (type.shape[first] == 1) continue;
    Sums sums;
    sums.add(std::abs(type.strides[first]), type.shape[first] - 2);
    Wide total = -std::abs(type.strides[first]);
    for (std::size_t d = first + 1; d < type.shape.size(); ++d) {
      sums.add(std::abs(type.strides[d]), Wide{2} * (type.shape[d] - 1));
      total += Wide{std::abs(type.strides[d])} * (type.shape[d] - 1);
    }
    if (sums.may_reach(total)) return true;
  }
  return false;
}

}  // namespace kiln
