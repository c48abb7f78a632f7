#pragma once

#include <span>
#include <string>
#include <string_view>

#include "compiler/language/syntax.h"

namespace kiln::language {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

/// The files of `ops/`. The build generates the definition.
std::span<const EmbeddedFile> library_files();

/// The library, parsed on first use.
const syntax::Module& library_module();

/// Parses a user's source, which may be empty.
syntax::Module user_module(const std::string& source, const std::string& file_name);

/// The `def` named `op`, in `user` or else in the library. An empty name means the last one in `user`.
const syntax::Def& find_def(const syntax::Module& user, std::string_view op);

}  // namespace kiln::language
