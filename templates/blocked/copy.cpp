#include "templates/blocked/copy.h"

#include "templates/contraction/operand.h"
#include "templates/evaluator.h"
#include "templates/interior.h"

namespace kiln::templates::blocked {

void Copy::make(Emitter& emitter, const Region& buffer) const {
  const ir::Expr value = ir::cast(blocking.type, contraction::guarded_value(operand));
  traverse(emitter, sides, blocking.lanes, [&](const ir::Layout& positions) {
    split_interior(emitter, seen_as(positions, dimensions), operand.conditions, {}, [&](const ir::Layout& cell) {
      Evaluator evaluator(Points(emitter, cell, blocking.lanes));
      const Tile values = evaluator.evaluate(value);
      store(evaluator.points(), buffer, place.substitute(positions.coordinates), evaluator.existing(), values);
      return kir::Values{};
    });
  });
}

}  // namespace kiln::templates::blocked
