#include "compiler/language/library.h"

#include "compiler/language/evaluator.h"
#include "compiler/language/modules.h"
#include "compiler/language/parser.h"
#include "support/names.h"

namespace kiln::language {
namespace {

/// A library name that starts with `_` is a part of other definitions, and is not listed.
bool is_public(std::string_view name) { return !name.starts_with('_'); }

std::string comment_above(const Span& span) {
  std::string_view before = std::string_view(span.source->text).substr(0, span.begin);
  std::string comment;
  while (before.ends_with('\n')) {
    before.remove_suffix(1);
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    if (!line.starts_with('#')) break;
    comment = fmt::format("{}{}{}", line.substr(line.starts_with("# ") ? 2 : 1), comment.empty() ? "" : "\n", comment);
    before.remove_suffix(line.size());
  }
  return comment;
}

}  // namespace

const syntax::Module& library_module() {
  static const syntax::Module library = [] {
    syntax::Module module;
    for (const EmbeddedFile& file : library_files())
      parse_items({std::string(file.name), std::string(file.text)}, module);
    return module;
  }();
  return library;
}

syntax::Module user_module(const std::string& source, const std::string& file_name) {
  syntax::Module module;
  parse_items({file_name.empty() ? "<source>" : file_name, source}, module);
  return module;
}

const syntax::Def& find_def(const syntax::Module& user, std::string_view op) {
  const std::string_view name = op.empty() ? user.last_def : op;
  if (name.empty()) refuse("{} has no def, and no operation is named", user.sources.front().name);
  std::vector<std::string> known;
  for (const syntax::Module* module : {&user, &library_module()}) {
    if (const auto found = module->items.find(name); found != module->items.end()) {
      if (const auto* def = std::get_if<syntax::Def>(&found->second.kind)) return *def;
      refuse("{0} is a scalar function, not an operation; to apply it to a tensor, use activation with act = {0}",
             name);
    }
    for (const auto& [other, item] : module->items) {
      if (is_public(other) && std::holds_alternative<syntax::Def>(item.kind)) known.emplace_back(other);
    }
  }
  refuse("unknown operation {}{}", name, suggestion(name, known));
}

const std::vector<LibraryEntry>& library_entries() {
  static const std::vector<LibraryEntry> entries = [] {
    std::vector<LibraryEntry> list;
    for (const auto& [name, item] : library_module().items) {
      if (!is_public(name)) continue;
      list.push_back({.name = std::string(name),
                      .is_def = std::holds_alternative<syntax::Def>(item.kind),
                      .comment = comment_above(item.span),
                      .source = std::string(item.span.text())});
    }
    return list;
  }();
  return entries;
}

Signature signature(const std::string& source, const std::string& file_name, const std::string& op) {
  const syntax::Module user = user_module(source, file_name);
  const syntax::Def& def = find_def(user, op);
  Signature result{.name = std::string(def.name.text())};
  for (const syntax::TensorDeclaration& input : def.inputs) {
    result.inputs.push_back({std::string(input.name.text()), input.default_value != nullptr});
  }
  for (const syntax::TensorDeclaration& output : def.outputs) {
    result.outputs.emplace_back(output.name.text());
    if (is_real(find_dtype(output.type.text()).value_or(DType::f32)))
      result.real_outputs.emplace_back(output.name.text());
  }
  for (const syntax::Parameter& parameter : def.parameters) {
    Signature::Parameter& entry =
        result.parameters.emplace_back(Signature::Parameter{std::string(parameter.name.text())});
    if (parameter.default_value) entry.default_value = parameter.default_value->span.text();
  }
  return result;
}

}  // namespace kiln::language
