#include "compiler/passes/differentiate.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "compiler/passes/definitions.h"
#include "compiler/passes/outline.h"
#include "compiler/passes/transpose.h"
#include "support/error.h"
#include "support/names.h"

namespace kiln::passes {
namespace {

using ir::Adjoint;
using ir::Expr;
using ir::TensorId;
using ir::Variable;
using Op = ir::Operator;

const Expr& without_casts(const Expr& expr) {
  const auto* apply = expr.as<ir::Apply>();
  return apply != nullptr && apply->op == Op::cast ? without_casts(apply->operands[0]) : expr;
}

bool reads_any(const Expr& expr, const std::function<bool(TensorId)>& is_wanted) {
  return std::ranges::any_of(ir::find_all<ir::Access>({&expr, 1}), is_wanted, source_of);
}

/// If `value` sums products of two tensors that each have an index of their own, as a convolution does: the type that
/// holds both.
std::optional<DType> contraction_type(const Expr& value) {
  const auto* sum = value.as<ir::Reduce>();
  const auto* product = sum != nullptr && sum->reducer == ir::Reducer::sum ? sum->term.as<ir::Apply>() : nullptr;
  if (product == nullptr || product->op != Op::multiply) return std::nullopt;
  const Expr& a = without_casts(product->operands[0]);
  const Expr& b = without_casts(product->operands[1]);
  if (a.as<ir::Access>() == nullptr || b.as<ir::Access>() == nullptr) return std::nullopt;
  if (std::ranges::includes(a.free_variables(), b.free_variables())) return std::nullopt;
  if (std::ranges::includes(b.free_variables(), a.free_variables())) return std::nullopt;
  return a.type() == b.type() && is_real(a.type()) ? a.type() : value.type();
}

/// Walks the definitions from last to first. Each tensor gathers its gradient from its readers, and hands it on to what
/// it reads.
class Differentiator {
 public:
  Differentiator(const ir::Program& forward, const std::vector<TensorId>& wanted, std::size_t order)
      : program_(forward), order_(order), active_(forward.tensors.size()), contributions_(forward.tensors.size()) {
    for (const TensorId input : wanted) active_[input] = true;
    for (std::size_t id = 0; id < active_.size(); ++id) {
      ir::Tensor& tensor = program_.tensors[id];
      if (!tensor.definition) continue;
      const auto is_active = [&](TensorId read) { return active_[read]; };
      active_[id] = is_real(tensor.type.dtype) && reads_any(tensor.definition->value, is_active);
      tensor = {tensor.name, ir::Role::intermediate, ir::SizedType::dense(tensor.type.dtype, tensor.type.sizes()),
                tensor.definition};
    }
    program_.name += "_grad";
    program_.outputs.clear();

    for (const TensorId output : forward.outputs) seed(output);
    for (auto id = static_cast<TensorId>(active_.size()); id-- > 0;) {
      if (active_[id] && forward.tensors[id].definition && !contributions_[id].empty()) propagate(id);
    }
    for (const TensorId input : wanted) finish(input);
  }

  /// The stated derivatives stay marked unless this is the last order.
  ir::Program program(bool is_last) && {
    for (ir::Tensor& tensor : program_.tensors) {
      if (!tensor.definition) continue;
      Expr& value = tensor.definition->value;
      value =
          ir::rewrite(is_last ? ir::without_slopes(value) : value, [&](const Expr& node) { return provable(node); });
    }
    return std::move(program_);
  }

 private:
  static Expr element(TensorId id, DType type, const std::vector<Variable>& indices) {
    return ir::access(id, type, {indices.begin(), indices.end()});
  }

  /// A subscript such as `argmax(...)` now lies in a tensor, through which its range does not pass. A clamp that
  /// changes nothing lets the printed gradient compile again.
  Expr provable(const Expr& node) const {
    const auto* bind = node.as<ir::Bind>();
    const auto is_computed = [&](TensorId id) { return program_.tensors[id].definition.has_value(); };
    return bind != nullptr && reads_any(bind->value, is_computed) ? clamped(*bind) : node;
  }

  void seed(TensorId output) {
    const ir::Tensor tensor = program_.tensors[output];
    if (!is_real(tensor.type.dtype)) return;
    const std::vector<Variable> indices = fresh_indices(output);
    const Expr given = element(static_cast<TensorId>(program_.tensors.size()), tensor.type.dtype, indices);
    program_.tensors.push_back({gradient_name(tensor.name, order_), ir::Role::input, tensor.type});
    contributions_[output].push_back({indices, element(output, tensor.type.dtype, indices), {.value = given}});
  }

  /// Variables over a tensor's shape, named as in its definition or else in a read of it.
  std::vector<Variable> fresh_indices(TensorId id) const {
    const ir::Tensor& tensor = program_.tensors[id];
    std::vector<Variable> indices;
    for (std::size_t d = 0; d < tensor.type.shape.size(); ++d) {
      std::optional<Variable> model;
      if (!contributions_[id].empty()) model = access_of(contributions_[id][0].read).subscripts[d].as_variable();
      if (tensor.definition) model = tensor.definition->indices[d];
      indices.emplace_back(model ? model->name() : fmt::format("j{}", d), tensor.type.size(d));
    }
    return indices;
  }

  /// A tensor's whole gradient at `indices`. It is 0 where its guards fail, and they say where nothing is to be done.
  Adjoint gather(TensorId id, const std::vector<Variable>& indices) const {
    const TensorType& type = program_.tensors[id].type;
    std::vector<Adjoint> parts;
    for (const Contribution& each : contributions_[id]) {
      if (type.elements() > 0) parts.push_back(transpose(each, indices));
    }
    Expr is_read = ir::boolean(false);
    for (const Adjoint& part : parts) is_read = ir::apply(Op::bit_or, {is_read, ir::conjunction(part.guards)});
    return {ir::conjuncts(is_read), ir::total(parts, ir::computing_type(type.dtype))};
  }

  void finish(TensorId input) {
    const std::vector<Variable> indices = fresh_indices(input);
    const Expr value = ir::convert(program_.tensors[input].type.dtype, gather(input, indices).value);
    ir::define(program_, gradient_name(program_.tensors[input].name, order_), indices, value);
    program_.tensors.back().role = ir::Role::output;
    program_.outputs.push_back(static_cast<TensorId>(program_.tensors.size() - 1));
  }

  /// A read of `value`, which becomes a tensor unless it is as cheap as one.
  Expr keep(const std::string& name, const std::vector<Variable>& indices, const Expr& value) {
    const Expr& core = without_casts(value);
    const bool is_cheap = core.as<ir::Access>() != nullptr || core.as<ir::Constant>() != nullptr;
    return is_cheap ? value : ir::define(program_, name, indices, value);
  }

  void propagate(TensorId id) {
    const ir::Tensor tensor = program_.tensors[id];
    if (tensor.type.elements() == 0) return;
    std::vector<Variable> variables = tensor.definition->indices;
    Expr value = tensor.definition->value;
    const std::vector<Variable> indices = fresh_indices(id);
    Adjoint adjoint = gather(id, indices);

    if (const std::optional<DType> type = contraction_type(value)) {
      // The gradient of a contraction must be a plain one too, in its operands' type, to run on the same hardware. So a
      // test of its own result, such as relu's, goes in as the factor 0 that it already put in the adjoint.
      adjoint.value = ir::cast(*type, adjoint.value);
      std::erase_if(adjoint.guards,
                    [&](const Expr& guard) { return reads_any(guard, [&](TensorId read) { return read >= id; }); });
    }
    const ir::Substitution own = pair_up(indices, std::vector<ir::Index>(variables.begin(), variables.end()));
    adjoint.value = ir::substitute(keep(gradient_name(tensor.name, order_), indices, adjoint.value), own);
    for (Expr& guard : adjoint.guards) guard = ir::substitute(guard, own);

    if (const auto* reduce = tensor.definition->value.as<ir::Reduce>()) {
      adjoint = through_reduction(id, *reduce, std::move(adjoint));
      variables.append_range(reduce->variables);
      value = reduce->term;
    }
    for (auto& [read, part] : reads_under(value, adjoint)) {
      contributions_[access_of(read).tensor].push_back({variables, read, std::move(part)});
    }
  }

  /// Spreads the gradient of `value` over its reads of active tensors.
  std::vector<std::pair<Expr, Adjoint>> reads_under(const Expr& value, const Adjoint& adjoint) const {
    const auto is_active = [&](const Expr& leaf) { return reads_any(leaf, [&](TensorId id) { return active_[id]; }); };
    std::vector<std::pair<Expr, Adjoint>> reads;
    for (auto& [leaf, part] : ir::pull_back(value, adjoint, is_active)) {
      if (leaf.as<ir::Reduce>() != nullptr)
        refuse("a reduction in {} has too many results to differentiate", program_.name);
      const auto* bind = leaf.as<ir::Bind>();
      if (bind == nullptr) {
        reads.emplace_back(leaf, std::move(part));
        continue;
      }
      const auto bound = [&](const Expr& inner) { return ir::bind(bind->variable, bind->value, inner); };
      for (auto& [read, inner] : reads_under(bind->body, part)) {
        std::ranges::transform(inner.guards, inner.guards.begin(), bound);
        reads.emplace_back(bound(read), Adjoint{std::move(inner.guards), bound(inner.value)});
      }
    }
    return reads;
  }

  /// The gradient of each term of the reduction that defines a tensor, from that of the tensor.
  Adjoint through_reduction(TensorId id, const ir::Reduce& reduce, Adjoint adjoint) {
    const std::string name = program_.tensors[id].name;
    const std::vector<Variable> indices = program_.tensors[id].definition->indices;
    const DType type = reduce.term.type();
    const Expr result = element(id, type, indices);
    const Expr given = ir::cast(type, adjoint.value);
    const auto number = [&](double constant) { return ir::constant(type, constant); };
    const auto where = [&](const Expr& test) { return ir::conjunction({reduce.condition, test}); };
    const auto each_of = [&](const Expr& terms) {
      return keep("d_" + name + "_term", indices, ir::apply(Op::divide, {given, count(reduce, terms)}));
    };

    adjoint.guards.push_back(reduce.condition);
    if (reduce.reducer == ir::Reducer::mean) {
      adjoint.value = each_of(reduce.condition);
    } else if (reduce.reducer == ir::Reducer::var) {
      const Expr mean =
          keep(name + "_mean", indices, ir::reduce(ir::Reducer::mean, reduce.variables, reduce.condition, reduce.term));
      const Expr twice = ir::apply(Op::multiply, {number(2), each_of(reduce.condition)});
      adjoint.value = ir::apply(Op::multiply, {twice, ir::apply(Op::subtract, {reduce.term, mean})});
    } else if (reduce.reducer == ir::Reducer::max || reduce.reducer == ir::Reducer::min) {
      adjoint.guards.push_back(ir::apply(Op::equal, {reduce.term, result}));
      adjoint.value = each_of(where(adjoint.guards.back()));
    } else if (reduce.reducer == ir::Reducer::prod) {
      // The product of the other terms, without dividing by one that is 0.
      const Expr is_zero = ir::apply(Op::equal, {reduce.term, number(0)});
      const Expr factor = ir::apply(Op::select, {is_zero, number(1), reduce.term});
      const Expr rest =
          keep(name + "_nonzero", indices, ir::reduce(reduce.reducer, reduce.variables, reduce.condition, factor));
      const Expr zeros = keep(name + "_zeros", indices, count(reduce, where(is_zero)));
      adjoint.guards.push_back(ir::apply(Op::equal, {zeros, ir::cast(type, is_zero)}));
      adjoint.value = ir::apply(Op::multiply, {given, ir::apply(Op::divide, {rest, factor})});
    }
    return adjoint;
  }

  /// How many of a reduction's terms meet a condition.
  static Expr count(const ir::Reduce& reduce, const Expr& condition) {
    std::vector<Variable> tested;
    Expr repeats = ir::constant(reduce.term.type(), 1.0);
    for (const Variable& variable : reduce.variables) {
      if (condition.uses(variable)) tested.push_back(variable);
      if (!condition.uses(variable))
        repeats = ir::apply(Op::multiply, {repeats, ir::cast(repeats.type(), ir::index_value(variable.size()))});
    }
    return ir::reduce(ir::Reducer::sum, tested, condition, repeats);
  }

  ir::Program program_;
  std::size_t order_;
  std::vector<bool> active_;  ///< Whether a tensor of the forward program depends on a wanted input.
  std::vector<std::vector<Contribution>> contributions_;
};

std::vector<TensorId> find_inputs(const ir::Program& program, const std::vector<std::string>& names) {
  std::vector<std::string> known;
  for (const ir::Tensor& tensor : program.tensors) {
    if (tensor.role == ir::Role::input) known.push_back(tensor.name);
  }
  std::vector<TensorId> ids;
  for (const std::string& name : names) {
    const auto id = static_cast<TensorId>(std::ranges::find(known, name) - known.begin());
    if (id == std::ssize(known)) {
      refuse("there is no gradient with respect to {}: the inputs given to {} are {}{}", name, program.name,
             fmt::join(known, ", "), suggestion(name, known));
    }
    const DType type = program.tensors[id].type.dtype;
    if (!is_real(type)) refuse("there is no gradient with respect to {}: it is {}, and not real", name, name_of(type));
    if (std::ranges::contains(ids, id)) refuse("the gradient with respect to {} is asked for twice", name);
    ids.push_back(id);
  }
  return ids;
}

/// Puts the inputs first, and drops the tensors that no output depends on.
ir::Program tidy(const ir::Program& program) {
  std::vector<bool> is_needed(program.tensors.size());
  for (std::size_t id = is_needed.size(); id-- > 0;) {
    const ir::Tensor& tensor = program.tensors[id];
    if (tensor.role != ir::Role::intermediate) is_needed[id] = true;
    if (!is_needed[id]) continue;
    for (const Expr& read : reads_of(tensor)) is_needed[source_of(read)] = true;
  }
  ir::Program result{.name = program.name};
  std::vector<TensorId> places(program.tensors.size());
  for (const bool is_defined : {false, true}) {
    for (std::size_t id = 0; id < places.size(); ++id) {
      if (!is_needed[id] || program.tensors[id].definition.has_value() != is_defined) continue;
      places[id] = static_cast<TensorId>(result.tensors.size());
      ir::Tensor& tensor = result.tensors.emplace_back(program.tensors[id]);
      if (is_defined) tensor.definition->value = ir::renumber(tensor.definition->value, places);
    }
  }
  for (const TensorId output : program.outputs) result.outputs.push_back(places[output]);
  ir::make_names_unique(result);
  return result;
}

void refuse_clashes(const ir::Program& gradient) {
  for (auto tensor = gradient.tensors.begin(); tensor != gradient.tensors.end(); ++tensor) {
    if (tensor->role == ir::Role::intermediate) continue;
    if (std::ranges::find(gradient.tensors.begin(), tensor, tensor->name, &ir::Tensor::name) == tensor) continue;
    refuse("the gradient needs the name {}, which an input has already; rename that input", tensor->name);
  }
}

}  // namespace

ir::Program differentiate(const ir::Program& program, const Orders& orders) {
  ir::Program gradient = program;
  for (std::size_t order = 1; order <= orders.size(); ++order) {
    const std::vector<TensorId> wanted = find_inputs(gradient, orders[order - 1]);
    const auto is_real_tensor = [&](TensorId id) { return is_real(gradient.tensors[id].type.dtype); };
    if (std::ranges::none_of(gradient.outputs, is_real_tensor))
      refuse("{} has no real output, and so no gradient", gradient.name);
    gradient = tidy(Differentiator(outline_reductions(gradient), wanted, order).program(order == orders.size()));
    refuse_clashes(gradient);
  }
  return gradient;
}

}  // namespace kiln::passes
