#include "compiler/language/instance.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>

#include "compiler/language/indices.h"
#include "compiler/language/layout.h"
#include "compiler/language/shapes.h"
#include "support/names.h"

namespace kiln::language {
namespace {

template <class Declaration>
const Declaration* find_named(const std::vector<Declaration>& declarations, std::string_view name) {
  const auto found = std::ranges::find(declarations, name, [](const Declaration& each) { return each.name.text(); });
  return found == declarations.end() ? nullptr : &*found;
}

std::vector<ir::Variable> indices_over(const Shape& shape) {
  std::vector<ir::Variable> indices;
  for (const ir::Index& size : shape) indices.emplace_back(fmt::format("i{}", indices.size()), size);
  return indices;
}

/// Any name may be a type variable, so `y: uint8[N]` would otherwise take whatever type its statement has.
void refuse_foreign_type(const Span& name) {
  constexpr std::string_view kWords[] = {"half", "float", "double", "int", "uint", "long", "bool", "boolean"};
  constexpr std::string_view kKinds[] = {"f", "fp", "float", "bf", "bfloat", "i", "int", "u", "uint"};
  constexpr std::string_view kWidths[] = {"4", "8", "16", "32", "64", "128"};
  if (find_dtype(name.text())) return;
  const std::string text = lowercase(name.text());
  const std::size_t digits = text.find_last_not_of("0123456789") + 1;
  if (std::ranges::contains(kWords, text) ||
      (std::ranges::contains(kKinds, text.substr(0, digits)) && std::ranges::contains(kWidths, text.substr(digits)))) {
    fail(name, "{} is not a type; the types are {}\nfor any type, write a name such as T", name.text(),
         fmt::join(kDTypeNames, ", "));
  }
}

/// One call of a `def`: its sizes, types and tensors.
class Instance {
 public:
  Instance(const Def& def, const Invocation& invocation, Evaluator& evaluator, ir::Program& program)
      : def_(*def.syntax),
        invocation_(invocation),
        evaluator_(evaluator),
        program_(program),
        scope_(evaluator.new_scope({.parent = def.scope, .item = def.syntax, .referrer = def.referrer})) {}

  std::vector<Tensor> run() {
    declare_names();
    bind_types();
    const Override real(evaluator_.arithmetic.default_real,
                        uses_f64() ? DType::f64 : evaluator_.arithmetic.default_real);
    locate_errors(def_.name, [&] {
      take_sizes();
      check_requirements();
      for (const syntax::Parameter& parameter : def_.parameters) evaluator_.look_up(parameter.name, scope_);
      for (const syntax::Let& let : def_.lets) evaluator_.look_up(let.name, scope_);
    });
    std::vector<Tensor> inputs;
    for (const syntax::TensorDeclaration& input : def_.inputs) inputs.push_back(receive(input));
    for (std::size_t place = 0; place < inputs.size(); ++place) slot(def_.inputs[place].name) = inputs[place];

    for (const syntax::Statement& statement : def_.statements) {
      locate_errors(statement.left, [&] { statement.indices ? define(statement) : call(statement); });
    }
    std::vector<Tensor> results;
    for (const syntax::TensorDeclaration& output : def_.outputs)
      results.push_back(std::get<Tensor>(*slot(output.name)));
    return results;
  }

 private:
  /// Runs `action`. A refusal from a layer that knows no source is shown at `span`.
  template <class Action>
  void locate_errors(const Span& span, Action action) const {
    try {
      action();
    } catch (const SourceError&) {
      throw;
    } catch (const UserError& error) {
      if (evaluator_.sizes.any_dynamic() && dynamic_cast<const ir::IndexOverflow*>(&error)) throw;
      fail(span, "{}", error.what());
    }
  }

  std::optional<Value>& slot(const Span& name) { return scope_.slots.at(name.text()).value; }
  DeclaredShape shape_of(const syntax::TensorDeclaration& tensor) { return {def_, tensor, scope_, evaluator_}; }

  const Tensor* argument(const syntax::TensorDeclaration& input) const {
    const auto found = invocation_.inputs.find(input.name.text());
    return found == invocation_.inputs.end() ? nullptr : &found->second;
  }

  std::optional<DType> type_of(const syntax::TensorDeclaration& tensor) const {
    const auto variable = scope_.types.find(tensor.type.text());
    return variable == scope_.types.end() ? find_dtype(tensor.type.text()) : variable->second;
  }

  bool uses_f64() const {
    const auto is_f64 = [&](const syntax::TensorDeclaration& tensor) { return type_of(tensor) == DType::f64; };
    return std::ranges::any_of(def_.inputs, is_f64) || std::ranges::any_of(def_.outputs, is_f64);
  }

  void declare_names() {
    for (const syntax::TensorDeclaration& input : def_.inputs) {
      refuse_foreign_type(input.type);
      scope_.declare(input.name, {});
      if (argument(input) || input.default_value) continue;
      fail(input.span, "{} needs its input {}", def_.name.text(), input.name.text());
    }
    for (const syntax::Parameter& parameter : def_.parameters) {
      const auto given = invocation_.parameters.find(parameter.name.text());
      if (given == invocation_.parameters.end() && !parameter.default_value) {
        fail(parameter.name, "{} needs a value for its parameter {}", def_.name.text(), parameter.name.text());
      }
      scope_.declare(parameter.name, given == invocation_.parameters.end() ? Slot{.definition = parameter.default_value}
                                                                           : Slot{given->second});
    }
    for (const syntax::Let& let : def_.lets) scope_.declare(let.name, {.definition = let.value});
    std::map<std::string_view, Span> undefined;
    for (const syntax::TensorDeclaration& output : def_.outputs) {
      refuse_foreign_type(output.type);
      if (scope_.slots.contains(output.name.text()) || !undefined.emplace(output.name.text(), output.span).second) {
        fail(output.name, "{} is declared twice\ngive one of the two another name", output.name.text());
      }
    }
    for (const syntax::Statement& statement : def_.statements) {
      for (const Span& name : statement.names) {
        scope_.declare(name, {});
        undefined.erase(name.text());
      }
    }
    for (const auto& [name, span] : undefined) fail(span, "no statement defines the output {}", name);
  }

  /// Inputs that cannot be converted bind the type variables. Intermediates bind what they leave, and then outputs.
  void bind_types() {
    std::map<std::string_view, DType> proposed;
    for (const syntax::TensorDeclaration& input : def_.inputs) {
      const Tensor* tensor = argument(input);
      if (!tensor) continue;
      if (tensor->computed_type) {
        DType& type = proposed.try_emplace(input.type.text(), *tensor->computed_type).first->second;
        if (type != *tensor->computed_type) type = common_type(type, *tensor->computed_type);
        continue;
      }
      if (!type_of(input)) scope_.types.emplace(input.type.text(), tensor->type);
      if (type_of(input) != tensor->type) refuse_type(input, tensor->type);
    }
    for (const syntax::TensorDeclaration& output : def_.outputs) {
      const auto given = invocation_.outputs.find(output.name.text());
      if (given != invocation_.outputs.end() && given->second.dtype)
        proposed.emplace(output.type.text(), *given->second.dtype);
    }
    for (const auto& [name, type] : proposed) {
      if (!find_dtype(name)) scope_.types.emplace(name, type);
    }
  }

  [[noreturn]] void refuse_type(const syntax::TensorDeclaration& input, DType actual) const {
    const auto binder = std::ranges::find_if(def_.inputs, [&](const syntax::TensorDeclaration& other) {
      return other.type.text() == input.type.text() && argument(other) && !argument(other)->computed_type;
    });
    const std::string reason = find_dtype(input.type.text()) ? "" : fmt::format(", like {}", binder->name.text());
    fail(input.span, "{} is {}, but it must be {}{}", input.name.text(), name_of(actual), name_of(*type_of(input)),
         reason);
  }

  void take_sizes() {
    for (const bool several_packs : {false, true}) {
      for (const syntax::TensorDeclaration& input : def_.inputs) {
        DeclaredShape shape = shape_of(input);
        if (argument(input) && shape.has_several_packs() == several_packs)
          shape.take(*argument(input)->shape, invocation_.is_outermost);
      }
    }
    for (const syntax::TensorDeclaration& output : def_.outputs) {
      const auto given = invocation_.outputs.find(output.name.text());
      if (given == invocation_.outputs.end() || !given->second.shape) continue;
      shape_of(output).take({given->second.shape->begin(), given->second.shape->end()}, invocation_.is_outermost);
    }
  }

  /// A `require` that is false explains more than one that cannot be evaluated, whichever is written first.
  void check_requirements() {
    std::exception_ptr first_error;
    for (const syntax::Require& requirement : def_.requirements) {
      ir::Expr holds = ir::boolean(true);
      try {
        const Override checked(evaluator_.arithmetic.checked, true);
        holds = evaluator_.condition(*requirement.condition, scope_).expr;
      } catch (const SourceError&) {
        if (!first_error) first_error = std::current_exception();
      }
      if (holds == ir::boolean(true)) continue;
      const Span& span = requirement.condition->span;
      const std::string message = requirement.message ? quote(*requirement.message)
                                                      : fmt::format("{} requires {}", def_.name.text(), quote(span));
      if (!is_uniform(holds)) fail(span, "{}{}", message, evaluator_.explain(*requirement.condition, scope_));
      evaluator_.sizes.require(holds, span, message);
    }
    if (first_error) std::rethrow_exception(first_error);
  }

  Tensor receive(const syntax::TensorDeclaration& input) {
    const Tensor* given = argument(input);
    if (!given) return absent(input);
    Tensor tensor = *given;
    if (invocation_.is_outermost && evaluator_.sizes.any_dynamic()) {
      tensor.shape = shape_of(input).generalize(*given->shape);
      check_shape(input.name.text(), tensor.type, *tensor.shape);
      program_.tensors[std::get<ir::TensorId>(tensor.contents)].type = ir::SizedType::dense(tensor.type, *tensor.shape);
    }
    shape_of(input).check(*tensor.shape);
    tensor = converted(tensor, *type_of(input), input.name);
    tensor.computed_type.reset();
    return tensor;
  }

  Tensor absent(const syntax::TensorDeclaration& input) {
    const syntax::Node& fallback = *input.default_value;
    Tensor tensor{.contents = require_number(evaluator_.constant(fallback, scope_), fallback.span)};
    try {
      DeclaredShape declared = shape_of(input);
      const std::optional<std::size_t> rank = declared.rank();
      if (!rank) return tensor;
      Shape shape;
      for (const std::optional<ir::Index>& size : declared.sizes(*rank)) {
        if (!size) return tensor;
        shape.push_back(*size);
      }
      tensor.shape = std::move(shape);
    } catch (const SourceError&) {  // NOLINT(bugprone-empty-catch): its shape may use sizes that only it would give.
    }
    return tensor;
  }

  Tensor add(const Span& name, const std::vector<ir::Variable>& indices, const ir::Expr& value) {
    const Shape shape = sizes_of(indices);
    check_shape(name.text(), value.type(), shape);
    ir::define(program_, std::string(name.text()), indices, value);
    return {.contents = static_cast<ir::TensorId>(program_.tensors.size() - 1), .type = value.type(), .shape = shape};
  }

  Tensor converted(const Tensor& tensor, DType type, const Span& name) {
    if (tensor.type == type) return tensor;
    const std::vector<ir::Variable> indices = indices_over(*tensor.shape);
    const ir::Expr element =
        ir::access(std::get<ir::TensorId>(tensor.contents), tensor.type, {indices.begin(), indices.end()});
    return add(name, indices, ir::convert(type, element));
  }

  /// Checks an output's shape, and gives its type. A type variable that is still free takes `computed`.
  DType settle_output(const syntax::TensorDeclaration& output, const Shape& shape, DType computed) {
    shape_of(output).take(shape);
    shape_of(output).check(shape);
    if (!type_of(output)) scope_.types.emplace(output.type.text(), computed);
    return *type_of(output);
  }

  void define(const syntax::Statement& statement) {
    const Span& name = statement.names[0];
    const syntax::TensorDeclaration* output = find_named(def_.outputs, name.text());
    IndexInference inference(evaluator_, scope_, *statement.indices, {statement.value},
                             output ? shape_of(*output).rank() : std::nullopt);
    const Domain domain = output ? inference.open(shape_of(*output).sizes(inference.rank())) : inference.open();
    const Number value = evaluator_.number(*statement.value, domain.scope, domain.is_inhabited());

    const DType computed = evaluator_.arithmetic.type_alone(value);
    if (output) {
      const DType type = settle_output(*output, sizes_of(domain.variables), computed);
      slot(name) = add(name, domain.variables, ir::convert(type, value.expr));
      return;
    }
    // A value that is exact in a narrow type is held in it: readers widen it, so only the memory that it takes differs.
    Tensor tensor = add(name, domain.variables, value.is_static ? ir::cast(computed, value.expr) : value.expr);
    tensor.computed_type = computed;
    slot(name) = tensor;
  }

  void call(const syntax::Statement& statement) {
    const std::optional<std::vector<Tensor>> results = results_of(*statement.value);
    if (!results) {
      fail(statement.left,
           "a statement without indices must call a def\nto define a tensor, write {0}[i...] = ... or {0}[] = ...",
           statement.names[0].text());
    }
    if (results->size() != statement.names.size()) {
      fail(statement.left, "the call gives {} results, but {} are named", results->size(), statement.names.size());
    }
    for (std::size_t place = 0; place < results->size(); ++place) {
      const Span& name = statement.names[place];
      Tensor tensor = (*results)[place];
      program_.tensors[std::get<ir::TensorId>(tensor.contents)].name = name.text();
      if (const syntax::TensorDeclaration* output = find_named(def_.outputs, name.text())) {
        tensor = converted(tensor, settle_output(*output, *tensor.shape, tensor.type), name);
        tensor.computed_type.reset();
      }
      slot(name) = tensor;
    }
  }

  /// Inlines a call of a `def`. Nothing if the expression is anything else.
  std::optional<std::vector<Tensor>> results_of(const syntax::Node& node) {
    const auto* call = node.as<syntax::Call>();
    if (!call || !call->callee->as<syntax::Name>()) return std::nullopt;
    const Value callee = evaluator_.evaluate(*call->callee, scope_);
    const auto* def = std::get_if<Def>(&callee);
    if (!def) return std::nullopt;
    const Invocation invocation = read_arguments(*call, *def->syntax);
    std::vector<Tensor> results;
    evaluator_.inside_call(node.span, def->syntax->name,
                           [&] { results = instantiate(*def, invocation, evaluator_, program_); });
    for (Tensor& result : results) result.computed_type = result.type;
    return results;
  }

  Invocation read_arguments(const syntax::Call& call, const syntax::Def& callee) {
    Invocation invocation;
    std::vector<std::string_view> seen;
    for (std::size_t place = 0; place < call.arguments.size(); ++place) {
      const syntax::Node& value = *call.arguments[place].value;
      const std::string_view name = argument_name(call, place, callee);
      if (std::ranges::contains(seen, name)) fail(value.span, "{} of {} is given twice", name, callee.name.text());
      seen.push_back(name);
      if (!find_named(callee.inputs, name)) {
        invocation.parameters.emplace(name, evaluator_.constant(value, scope_));
      } else if (const std::optional<Tensor> tensor = tensor_argument(value, *find_named(callee.inputs, name))) {
        invocation.inputs.emplace(name, *tensor);
      }
    }
    return invocation;
  }

  static std::string_view argument_name(const syntax::Call& call, std::size_t place, const syntax::Def& callee) {
    const syntax::Argument& argument = call.arguments[place];
    if (argument.name) {
      const std::string_view name = argument.name->text();
      if (find_named(callee.inputs, name) || find_named(callee.parameters, name)) return name;
      std::vector<std::string> known = names_of(callee.inputs);
      known.append_range(names_of(callee.parameters));
      fail(*argument.name, "{} has no tensor or parameter {}{}", callee.name.text(), name, suggestion(name, known));
    }
    if (place < call.semicolon && place < callee.inputs.size()) return callee.inputs[place].name.text();
    if (place >= call.semicolon && place - call.semicolon < callee.parameters.size()) {
      return callee.parameters[place - call.semicolon].name.text();
    }
    fail(argument.value->span, "too many arguments\n{} takes ({}; {})", callee.name.text(),
         fmt::join(names_of(callee.inputs), ", "), fmt::join(names_of(callee.parameters), ", "));
  }

  /// Nothing if an absent input is passed on to one that has the same default.
  std::optional<Tensor> tensor_argument(const syntax::Node& node, const syntax::TensorDeclaration& input) {
    if (const auto results = results_of(node)) {
      if (results->size() != 1)
        fail(node.span, "this call gives {} results, and one tensor is needed", results->size());
      return results->front();
    }
    const Value value = evaluator_.evaluate(node, scope_);
    const auto* tensor = std::get_if<Tensor>(&value);
    if (!tensor)
      fail(node.span, "{} must be a tensor, but {} is {}", input.name.text(), quote(node.span), describe(value));
    const auto* fill = std::get_if<Number>(&tensor->contents);
    if (!fill) return *tensor;
    const auto* fallback = input.default_value ? input.default_value->as<syntax::Literal>() : nullptr;
    if (fallback && ir::constant(fallback->type, fallback->value) == fill->expr) return std::nullopt;
    if (!tensor->shape) fail(node.span, "{} is absent, and nothing else gives its shape", quote(node.span));

    Tensor filled =
        add(input.name, indices_over(*tensor->shape), ir::cast(evaluator_.arithmetic.type_alone(*fill), fill->expr));
    filled.computed_type = filled.type;
    return filled;
  }

  const syntax::Def& def_;
  const Invocation& invocation_;
  Evaluator& evaluator_;
  ir::Program& program_;
  Scope& scope_;
};

}  // namespace

std::vector<Tensor> instantiate(const Def& def, const Invocation& invocation, Evaluator& evaluator,
                                ir::Program& program) {
  return Instance(def, invocation, evaluator, program).run();
}

}  // namespace kiln::language
