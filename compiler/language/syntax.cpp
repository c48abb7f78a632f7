#include "compiler/language/syntax.h"

#include "support/overloaded.h"

namespace kiln::language::syntax {

std::vector<const Node*> children(const Node& node) {
  std::vector<const Node*> result;
  std::visit(Overloaded{
                 [](const Literal&) {},
                 [](const Name&) {},
                 [&](const List& list) { result = list.items; },
                 [&](const Splice& splice) { result = {splice.pack}; },
                 [&](const Unary& unary) { result = {unary.operand}; },
                 [&](const Chain& chain) { result = chain.operands; },
                 [&](const Conditional& choice) { result = {choice.condition, choice.if_true, choice.if_false}; },
                 [&](const Function& function) { result = {function.body}; },
                 [&](const Call& call) {
                   result = {call.callee};
                   for (const Argument& argument : call.arguments) result.push_back(argument.value);
                 },
                 [&](const Subscript& subscript) {
                   result = subscript.items;
                   result.push_back(subscript.subject);
                 },
                 [&](const Reduction& reduction) {
                   result = {reduction.condition, reduction.term};
                   for (const Index& index : reduction.indices) result.push_back(index.extent);
                 },
             },
             node.kind);
  std::erase(result, nullptr);
  return result;
}

}  // namespace kiln::language::syntax
