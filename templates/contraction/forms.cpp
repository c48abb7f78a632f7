#include "templates/contraction/forms.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "templates/contraction/knobs.h"

namespace kiln::templates::contraction {
namespace {

/// The forms that make a thin product wider.
constexpr Form kWidenings[] = {{.merge = 2}, {.merge = 4}, {.spread = 1}, {.spread = 2}};
constexpr int64_t kThinColumns = 32;

bool is_window(const Gemm& gemm, const Dimension& dimension) {
  const auto has = [&](Role role) {
    return std::ranges::any_of(dimension.members, [&](const auto& of) { return gemm.axes[of.axis].role == role; });
  };
  return has(Role::row) && has(Role::depth);
}

bool shares_taps(const Gemm& gemm) {
  return !gemm.spreads.empty() ||
         std::ranges::any_of(gemm.left.dimensions, [&](const Dimension& one) { return is_window(gemm, one); });
}

bool fills_atoms(const Gemm& gemm) {
  return gemm.extent(Role::depth) >= 16 && gemm.extent(Role::column) >= kir::MultiplyAtom::kColumnBlock;
}

}  // namespace

std::vector<Gemm> useful_forms(const Problem& problem) {
  std::vector<Gemm> forms;
  if (problem.target.generation == 0) return forms;
  const auto add = [&](Form form) {
    std::optional<Gemm> gemm = as_gemm(problem, form);
    if (gemm && find_atom(problem.target, gemm->type, false) && gemm->extent(Role::row) >= 16)
      forms.push_back(std::move(*gemm));
  };
  for (bool swap : {false, true}) {
    for (bool fold : {false, true}) add({fold, swap});
  }
  for (std::size_t i = 0, plain = forms.size(); i < plain; ++i) {
    if (forms[i].extent(Role::column) >= kThinColumns) continue;
    for (Form wider : kWidenings) {
      wider.fold = forms[i].form.fold;
      wider.swap = forms[i].form.swap;
      if (wider.spread > 0 ? has_filter(forms[i]) : fills_atoms(forms[i])) add(wider);
    }
  }
  std::erase_if(forms, std::not_fn(fills_atoms));
  // Windows save more than swapping the operands can.
  if (std::ranges::any_of(forms, shares_taps)) std::erase_if(forms, std::not_fn(shares_taps));
  return forms;
}

bool has_filter(const Gemm& gemm) {
  constexpr int64_t kMostTaps = 11;
  bool has_taps = false;
  for (const Dimension& dimension : gemm.left.dimensions) {
    if (!is_window(gemm, dimension)) continue;
    const auto is_long = [](const Dimension::Member& member) { return member.extent > kMostTaps; };
    const auto longest = std::ranges::max_element(dimension.members, {}, &Dimension::Member::extent);
    if (gemm.axes[longest->axis].role == Role::depth) return false;
    has_taps = has_taps || std::ranges::count_if(dimension.members, is_long) <= 1;
  }
  // A filter whose taps come last cannot be read in vectors, however few the rows are.
  const int64_t rows = gemm.extent(Role::row);
  return (has_taps && gemm.right.vector < 4) ||
         (rows >= 4 * gemm.extent(Role::column) && 4 * rows >= gemm.extent(Role::depth));
}

}  // namespace kiln::templates::contraction
