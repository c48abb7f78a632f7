#pragma once

#include <map>
#include <string>

#include "compiler/language/sizes.h"
#include "ir/program.h"
#include "kiln/spec.hpp"

namespace kiln::language {

/// One specialization of a `def`.
struct Request {
  std::string source;                         ///< May be empty. The library is always in scope behind it.
  std::string file_name;                      ///< For messages.
  std::string op;                             ///< Empty for the last `def` of `source`.
  std::map<std::string, std::string> params;  ///< Each as kiln source: `2`, `[2, 1]`, `relu`, `v => v * v`.
  std::map<std::string, TensorSpec> tensors;  ///< An optional input that is not here is absent.
  /// The request must bind without these, since only then is it checked in full. If their limit is too high for 64-bit
  /// addresses, `IndexOverflow` is thrown.
  Dynamic dynamic;
  /// How many times the program will be differentiated. The derivatives that `fn`s state are marked by `with_slope`,
  /// up to that order.
  int derivative_orders = 0;
};

/// Parses the source and binds shapes, types and parameters. Afterwards packs and calls are expanded, every conversion
/// is explicit, and every access is proved in range, given the program's requirements. Otherwise the program is as
/// written.
ir::Program bind(const Request& request);

}  // namespace kiln::language
