#pragma once

#include "ir/program.h"

/// What it costs to compute a tensor where it is read, in instructions for one element.
namespace kiln::passes {

inline constexpr double kReadCost = 2;
/// The longest window that a thread holds whole.
inline constexpr int kMostTaps = 11;

/// A subscript that one short tap and one index of the result move.
struct Window {
  double taps;
  double stride;
};
std::vector<Window> windows_of(const ir::Expr& read, const ir::Reduce& reduction);

/// Of its operators and its reads.
double cost_of(const ir::Expr& value);

/// How often a definition evaluates one of its reads, or what is put in the read's place. A thread takes a patch of a
/// window's results, so the taps that meet the same element count once.
double evaluations_of(const ir::Expr& read, const ir::Definition& reader);

bool is_cheaper_than_storing(double cost, double repeats);

}  // namespace kiln::passes
