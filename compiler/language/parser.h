#pragma once

#include "compiler/language/syntax.h"

namespace kiln::language {

/// Adds the `def`s and `fn`s of `source` to `module`.
void parse_items(Source source, syntax::Module& module);

/// Parses a source that is one expression. `module` owns the result.
const syntax::Node& parse_expression(Source source, syntax::Module& module);

}  // namespace kiln::language
