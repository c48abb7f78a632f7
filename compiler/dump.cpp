#include "compiler/dump.h"

#include <filesystem>

#include "plan/serialize.h"
#include "support/digest.h"
#include "support/error.h"
#include "support/files.h"

namespace kiln::compiler {

std::string file_name(const Plan& plan, std::string_view extension) {
  // The name of a def is an identifier, but may be longer than a file's can be.
  return fmt::format("{:.64}.{}", plan.name, extension);
}

std::vector<EmittedFile> files_of(const Spec& spec, const Plan& plan) {
  std::vector<EmittedFile> files = {
      {"spec.json", spec.json() + '\n'}, {"launch.json", describe(plan)}, {file_name(plan, "cl"), plan.source}};
  if (plan.target.backend == Backend::ptx) files.push_back({file_name(plan, "ptx"), plan.code});
  return files;
}

void dump_if_asked(const Spec& spec, const Plan& plan) {
  const std::filesystem::path root = environment("KILN_DUMP_DIR");
  if (root.empty()) return;
  const auto folder =
      root / fmt::format("{:.64}-{:.12}", plan.name, digest(spec.json() + describe(plan) + plan.source));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) refuse("KILN_DUMP_DIR: cannot make {}: {}", folder.string(), error.message());
  for (const EmittedFile& file : files_of(spec, plan)) write_file(folder / file.name, file.text);
}

}  // namespace kiln::compiler
