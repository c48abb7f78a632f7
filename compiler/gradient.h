#pragma once

#include "compiler/language/bind.h"
#include "compiler/language/library.h"
#include "compiler/passes/differentiate.h"

namespace kiln::compiler {

/// What a spec differentiates, order by order. Empty if nothing.
passes::Orders orders_of(const Spec& spec);

/// The signature of a `def`'s gradient.
language::Signature gradient_signature(language::Signature def, const passes::Orders& orders);

/// Binds a program and differentiates it. The request may also lay out the gradient's own tensors, `d_y` and `d_x`.
ir::Program bind_gradient(language::Request request, const passes::Orders& orders);

}  // namespace kiln::compiler
