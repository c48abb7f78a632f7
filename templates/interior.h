#pragma once

#include <functional>
#include <span>

#include "ir/layout.h"
#include "templates/emitter.h"

namespace kiln::templates {

using LayoutBody = std::function<kir::Values(const ir::Layout&)>;

/// A scalar that is false only if some test, on the indices of the space, fails at all of a thread's points.
kir::Value may_hold(Emitter& emitter, const ir::Layout& layout, std::span<const ir::Condition> tests);

/// A scalar that is false only if all of a thread's points lie past the end of a dynamic axis.
kir::Value may_exist(Emitter& emitter, const ir::Layout& layout);

/// Runs `body` on a layout. A mask costs a CPU about as much as the access that it guards, so there the body is written
/// twice: without masks for the cells that lie wholly inside the layout's bounds and `tests`, and as it is for those at
/// the edges. `tests` are on the indices of the space, and must hold for every value of the `open` ones.
kir::Values split_interior(Emitter& emitter, const ir::Layout& layout, std::span<const ir::Condition> tests,
                           std::span<const ir::Variable> open, const LayoutBody& body);

}  // namespace kiln::templates
