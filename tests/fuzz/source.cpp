// Source, through the front end and the passes. Its last byte gives the ranks of the inputs, whose sizes are all 4.

#include "compiler/language/bind.h"
#include "compiler/language/library.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/solve_constraints.h"
#include "tests/fuzz/target.h"

void read_input(std::string_view input) {
  using namespace kiln;
  if (input.empty()) return;
  language::Request request{.source = std::string(input.substr(0, input.size() - 1))};
  unsigned ranks = static_cast<unsigned char>(input.back());
  for (const auto& tensor : language::signature(request.source, "", "").inputs) {
    if (!tensor.optional) request.tensors[tensor.name] = {DType::f32, std::vector<int64_t>(ranks % 4 + 1, 4)};
    ranks /= 4;
  }
  const ir::Program program = language::bind(request);
  ir::verify(program);
  ir::verify(passes::fuse(passes::solve_constraints(program)).program);
}
