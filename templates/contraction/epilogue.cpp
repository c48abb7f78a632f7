#include "templates/contraction/epilogue.h"

#include <algorithm>

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using kir::Value;
using kir::Values;

/// Some of a thread's sums.
struct Sums {
  Points points;
  std::vector<Condition> in_tile;  ///< Whether one is not padding.
};

class Epilogue {
 public:
  Epilogue(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const Job& job)
      : emitter_(emitter),
        space_(space),
        tiling_(space.tiling()),
        gemm_(tiling_.gemm),
        multiplier_(multiplier),
        job_(job) {}

  void prefetch() const {
    for (int64_t slab = 0; slab < tiling_.slabs; ++slab) prefetch_inputs(slab_of_sums(slab).points, tiling_);
  }

  void finish(const std::optional<Drain>& drain) const {
    const auto write = [&](Evaluator& evaluator, const Sums& sums, Tile values) {
      evaluator.define(gemm_.sum, std::move(values));
      drain ? drain->fill(evaluator, sums.in_tile) : evaluator.store(emitter_.problem().group.stores);
    };
    const auto write_all = [&] {
      for (int64_t slab = 0; slab < tiling_.slabs; ++slab) {
        const Sums sums = slab_of_sums(slab);
        Evaluator evaluator(sums.points);
        write(evaluator, sums, values(slab));
      }
      return Values{};
    };
    const auto recompute_one = [&](const Index& number, const Values&) {
      const Index blocks = number / multiplier_.block_size();
      const Sums sum = sums_at(blocks / tiling_.slabs, blocks % tiling_.slabs, number % multiplier_.block_size(), {});
      Evaluator evaluator(sum.points);
      write(evaluator, sum, evaluator.evaluate(sum_of_job()));
      return Values{};
    };
    const auto recompute_all = [&] {
      emitter_.comment("A NaN may stem from padding, so this thread's sums are made again from their terms alone.");
      return emitter_.repeat("number", tiling_.batches * tiling_.slabs * multiplier_.block_size(), {}, recompute_one);
    };
    emitter_.branch(may_make_false_nans() ? has_nan() : emitter_.boolean(false), recompute_all, write_all);
  }

 private:
  /// Tensor cores also multiply the zeros of padding and of absent terms, and the low parts of `f32` numbers. Each of
  /// those makes NaN of an infinity and spreads a NaN, but does no other harm.
  bool may_make_false_nans() const {
    return tiling_.products > 1 || gemm_.conditional ||
           tiling_.steps * tiling_.splits * tiling_.slice_depth != gemm_.extent(Role::depth);
  }

  Value has_nan() const {
    Value any = emitter_.boolean(false);
    for (int64_t slab = 0; slab < tiling_.slabs; ++slab) {
      for (const Value sum : values(slab)) {
        any = emitter_.apply(ir::Operator::bit_or, {any, emitter_.apply(ir::Operator::isnan, {sum})});
      }
    }
    return any;
  }

  Tile values(int64_t slab) const {
    Tile tile;
    for (int64_t batch = 0; batch < tiling_.batches; ++batch) {
      for (int64_t i = 0; i < multiplier_.block_size(); ++i) tile.push_back(multiplier_.sum(batch, slab, i));
    }
    return tile;
  }

  Sums slab_of_sums(int64_t slab) const {
    const ir::Variable batch("batch", tiling_.batches);
    const ir::Variable element("element", multiplier_.block_size());
    return sums_at(batch, slab, element, {batch, element});
  }

  Sums sums_at(const Index& batch, const Index& slab, const Index& element, std::vector<ir::Variable> registers) const {
    const auto [row, column] = multiplier_.place_of_sum(slab, element);
    const ir::Substitution offsets =
        space_.offsets(Role::batch, batch) + space_.offsets(Role::row, row) + space_.offsets(Role::column, column);
    const std::vector in_tile = {Condition::less(row, tiling_.size(Role::row)),
                                 Condition::less(column, tiling_.size(Role::column))};
    ir::Layout layout = space_.results(job_, offsets, in_tile);
    layout.registers = std::move(registers);
    return {{emitter_, std::move(layout), tiling_.vector_width}, in_tile};
  }

  /// The terms of the sum that the job's steps take, in a single loop.
  Expr sum_of_job() const {
    const ir::Reduce& sum = *gemm_.terms.as<ir::Reduce>();
    const int64_t size = tiling_.size(Role::depth);
    const ir::Variable term("term", tiling_.steps * size);
    const Corner corner = space_.at_step(job_, Index(term) / size);
    ir::Substitution axes;
    std::vector<Expr> tests;
    for (int64_t below = 1; AxisId axis : gemm_.axes_of(Role::depth)) {
      axes.emplace_back(gemm_.axes[axis].variable, corner[axis] + Index(term) / below % tiling_.tiles[axis]);
      // The axis over merged groups is not the sum's own, and each term counts once.
      const bool is_own = std::ranges::contains(sum.variables, gemm_.axes[axis].variable);
      tests.push_back(ir::test(Condition::less(axes.back().second, is_own ? gemm_.axes[axis].extent() : 1)));
      below *= tiling_.tiles[axis];
    }
    tests.push_back(ir::substitute(sum.condition, axes));
    // As a `where`, a test that follows the job's own taps could be taken for one of padding, and left out.
    const Expr product = ir::substitute(sum.term, axes);
    const Expr chosen =
        ir::apply(ir::Operator::select, {ir::conjunction(tests), product, ir::constant(product.type(), 0.0)});
    return ir::reduce(ir::Reducer::sum, {term}, ir::boolean(true), chosen);
  }

  Emitter& emitter_;
  const TileSpace& space_;
  const Tiling& tiling_;
  const Gemm& gemm_;
  const Multiplier& multiplier_;
  const Job& job_;
};

}  // namespace

void prefetch_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const Job& job) {
  Epilogue(emitter, space, multiplier, job).prefetch();
}

void finish_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const Job& job,
                 const std::optional<Drain>& drain) {
  Epilogue(emitter, space, multiplier, job).finish(drain);
}

}  // namespace kiln::templates::contraction
