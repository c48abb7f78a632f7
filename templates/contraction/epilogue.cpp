#include "templates/contraction/epilogue.h"

#include <algorithm>
#include <unordered_set>

#include "templates/evaluator.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using kir::Value;
using kir::Values;

class Epilogue {
 public:
  Epilogue(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const ir::Variable& split,
           const Index& job, const Corner& corner)
      : emitter_(emitter),
        space_(space),
        tiling_(space.tiling()),
        gemm_(tiling_.gemm),
        multiplier_(multiplier),
        split_(split),
        job_(job),
        corner_(corner) {}

  /// Tensor cores also multiply the zeros of padding and of absent terms, and the low parts of `f32` numbers. Each of
  /// those makes NaN of an infinity and spreads a NaN, but does no other harm.
  bool may_make_false_nans() const {
    return tiling_.products > 1 || gemm_.conditional ||
           tiling_.steps * tiling_.splits * tiling_.slice_depth != gemm_.extent(Role::depth);
  }

  Value has_nan() const {
    Value any = emitter_.boolean(false);
    for (int64_t slab = 0; slab < tiling_.slabs; ++slab) {
      for (const Value sum : sums(slab)) {
        any = emitter_.apply(ir::Operator::bit_or, {any, emitter_.apply(ir::Operator::isnan, {sum})});
      }
    }
    return any;
  }

  void store_sums() const {
    for (int64_t slab = 0; slab < tiling_.slabs; ++slab) {
      Evaluator evaluator(points_of(slab));
      evaluator.define(gemm_.sum, sums(slab));
      evaluator.store(emitter_.problem().group.stores);
    }
  }

  void prefetch(const ir::Access& access) const {
    constexpr int kLineBytes = 128;
    const ir::SizedType& type = emitter_.problem().program.tensors[access.tensor].type;
    const kir::BufferId buffer = emitter_.tensor(access.tensor).buffer;
    for (int64_t slab = 0; slab < tiling_.slabs; ++slab) {
      const Points points = points_of(slab);
      const Mask mask = Mask(points).within(points.layout().bounds).where(bounds(type, access.subscripts));
      std::unordered_set<Index> lines;
      for (int item = 0; const Index& place : points.at(position(type, access.subscripts))) {
        if (lines.insert(place - floor_mod(place.constant(), kLineBytes / size_of(type.dtype))).second) {
          const kir::Address address = emitter_.address(buffer, place);
          emitter_.emit(kir::Call{kir::Builtin::prefetch, {mask.item(item)}, address});
        }
        ++item;
      }
    }
  }

  /// The same results by the sum's own definition, one at a time.
  void recompute() const {
    emitter_.comment("A NaN may stem from padding, so this thread's sums are made again from their terms alone.");
    const int64_t block = multiplier_.block_size();
    emitter_.repeat("number", tiling_.batches * tiling_.slabs * block, {}, [&](const Index& number, const Values&) {
      const Index blocks = number / block;
      Evaluator evaluator(
          Points(emitter_, layout_of(blocks / tiling_.slabs, blocks % tiling_.slabs, number % block), 1));
      evaluator.define(gemm_.sum, evaluator.evaluate(sum_of_split()));
      evaluator.store(emitter_.problem().group.stores);
      return Values{};
    });
  }

 private:
  Points points_of(int64_t slab) const {
    const ir::Variable batch("batch", tiling_.batches);
    const ir::Variable element("element", multiplier_.block_size());
    ir::Layout layout = layout_of(batch, slab, element);
    layout.registers = {batch, element};
    return {emitter_, std::move(layout), tiling_.vector_width};
  }

  Tile sums(int64_t slab) const {
    Tile tile;
    for (int64_t batch = 0; batch < tiling_.batches; ++batch) {
      for (int64_t i = 0; i < multiplier_.block_size(); ++i) tile.push_back(multiplier_.sum(batch, slab, i));
    }
    return tile;
  }

  ir::Layout layout_of(const Index& batch, const Index& slab, const Index& element) const {
    const auto [row, column] = multiplier_.place_of_sum(slab, element);
    const ir::Substitution offsets =
        space_.offsets(Role::batch, batch) + space_.offsets(Role::row, row) + space_.offsets(Role::column, column);
    ir::Layout layout{
        .coordinates = {{split_, space_.split_of(job_)}},
        .bounds = {Condition::less(row, tiling_.size(Role::row)), Condition::less(column, tiling_.size(Role::column))}};
    ir::Substitution axes = space_.axes(corner_);
    for (AxisId axis = 0; axis < std::ssize(axes); ++axis) {
      Index& value = axes[axis].second;
      value = value.substitute(offsets);
      if (gemm_.axes[axis].role != Role::depth)
        layout.bounds.push_back(Condition::less(value, gemm_.axes[axis].extent()));
    }
    for (const auto& [variable, index] : gemm_.domain) {
      const Index value = index.substitute(axes);
      layout.coordinates.emplace_back(variable, value);
      if (index.range() == variable.range()) continue;
      layout.bounds.push_back(Condition::non_negative(value));
      layout.bounds.push_back(Condition::less(value, variable.extent()));
    }
    return layout;
  }

  /// The terms of the sum that the steps of one split take, in a single loop.
  Expr sum_of_split() const {
    const ir::Reduce& sum = *gemm_.terms.as<ir::Reduce>();
    const int64_t size = tiling_.size(Role::depth);
    const ir::Variable term("term", tiling_.steps * size);
    const Corner corner = space_.at_step(corner_, Index(split_) * tiling_.steps + Index(term) / size);
    ir::Substitution axes;
    std::vector<Expr> tests;
    for (int64_t below = 1; AxisId axis : gemm_.axes_of(Role::depth)) {
      axes.emplace_back(gemm_.axes[axis].variable, corner[axis] + Index(term) / below % tiling_.tiles[axis]);
      // The axis over merged groups is not the sum's own, and each term counts once.
      const bool is_own = std::ranges::count(sum.variables, gemm_.axes[axis].variable) > 0;
      tests.push_back(ir::test(Condition::less(axes.back().second, is_own ? gemm_.axes[axis].extent() : 1)));
      below *= tiling_.tiles[axis];
    }
    tests.push_back(ir::substitute(sum.condition, axes));
    return ir::reduce(ir::Reducer::sum, {term}, ir::conjunction(tests), ir::substitute(sum.term, axes));
  }

  Emitter& emitter_;
  const TileSpace& space_;
  const Tiling& tiling_;
  const Gemm& gemm_;
  const Multiplier& multiplier_;
  const ir::Variable& split_;
  const Index& job_;
  const Corner& corner_;
};

}  // namespace

void prefetch_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const ir::Variable& split,
                   const Index& job, const Corner& corner) {
  const Epilogue epilogue(emitter, space, multiplier, split, job, corner);
  for (const Expr& node : epilogue_nodes(emitter.problem().group, space.tiling().gemm)) {
    const auto* access = node.as<ir::Access>();
    if (access && node.free_variables() == space.tiling().gemm.sum.free_variables()) epilogue.prefetch(*access);
  }
}

void finish_tile(Emitter& emitter, const TileSpace& space, const Multiplier& multiplier, const ir::Variable& split,
                 const Index& job, const Corner& corner) {
  const Epilogue epilogue(emitter, space, multiplier, split, job, corner);
  const kir::Value in_doubt = epilogue.may_make_false_nans() ? epilogue.has_nan() : emitter.boolean(false);
  const auto doing = [&](void (Epilogue::*action)() const) {
    return [&epilogue, action] {
      (epilogue.*action)();
      return Values{};
    };
  };
  emitter.branch(in_doubt, doing(&Epilogue::recompute), doing(&Epilogue::store_sums));
}

}  // namespace kiln::templates::contraction
