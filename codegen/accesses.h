#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/prelude.h"
#include "codegen/syntax.h"

namespace kiln::codegen {

/// An address in C: `buffer + index + displacement`, in pointer arithmetic, so that nothing wraps and the displacement
/// can become an immediate.
struct Pointer {
  std::string buffer;
  std::optional<Expression> index;
  std::int64_t displacement = 0;

  Expression at(int lane = 0) const;
  Expression element(int lane = 0) const;
};

/// One load or store of Kernel IR.
struct Access {
  const kir::Buffer& buffer;
  kir::Space space;
  Pointer pointer;
  int lanes = 1;
  int piece = 1;  ///< The lanes that each machine access moves: see `piece_lanes`.
  std::optional<Expression> mask;
  int alignment = 1;  ///< In elements.
};

/// How many of `lanes` consecutive elements the target can move at once. The text of an access that takes several
/// pieces repeats its operands.
int piece_lanes(const kir::Buffer& buffer, const kir::Address& address, int lanes, bool has_lane_mask,
                const Target& target);

Expression load(const Access& access, Prelude& prelude);
/// Statements.
std::vector<std::string> store(const Access& access, const Expression& value, Prelude& prelude);

}  // namespace kiln::codegen
