#include "templates/contraction/multiplier.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "templates/contraction/resources.h"

namespace kiln::templates::contraction {
namespace {

using ir::Index;
using kir::Hardware;
using kir::HardwareOp;
using kir::Value;
using kir::Values;

constexpr int kColumnBlock = kir::MultiplyAtom::kColumnBlock;

/// Tensor cores truncate as they add, so at full accuracy they sum only this many terms before an ordinary addition.
constexpr int64_t kChainTerms = 32;

/// Which parts of the left and the right operand make each of the three products. The small ones come first.
constexpr std::pair<int, int> kPartsOfProducts[] = {{1, 0}, {0, 1}, {0, 0}};

}  // namespace

Values split_into_parts(kir::Builder& builder, Value value, int parts) {
  const kir::Type type = builder.type(value);
  if (type.element != DType::f32) return {value};
  std::vector<kir::Lane> lanes;
  for (int i = 0; i < type.lanes; ++i) {
    lanes.push_back({builder.emit(Hardware{HardwareOp::round_tf32, {}, {builder.lane(value, i)}}, {{DType::f32}})});
  }
  const Value high = builder.pick(std::move(lanes));
  return parts == 1 ? Values{high} : Values{high, builder.apply(ir::Operator::subtract, {value, high})};
}

Multiplier::Multiplier(kir::Builder& builder, const TileSpace& space, const Patch& patch, const Index& thread)
    : builder_(builder),
      space_(space),
      tiling_(space.tiling()),
      atom_(*tiling_.atom),
      patch_(patch),
      fetch_(tiling_.fetch()),
      thread_(thread % atom_.threads),
      block_size_(tiling_.unit_columns() / kColumnBlock * atom_.sum_elements()) {
  const Index unit = thread / atom_.threads;
  first_row_ = unit % tiling_.row_units * atom_.rows;
  first_column_ = unit / tiling_.row_units * tiling_.unit_columns();
  const auto add_buffer = [&](const char* name, int64_t blocks) {
    return builder.add_buffer({name, atom_.accumulator(), kir::Space::thread, blocks * block_size_});
  };
  sums_ = add_buffer("sums", tiling_.batches * tiling_.slabs);
  if (tiling_.products > 1) partial_sums_ = add_buffer("partial_sums", atom_.asynchronous() ? 1 : tiling_.slabs);

  const ir::Variable within("within", atom_.depth);
  std::unordered_map<Index, int64_t> shapes;
  const auto classify = [&](const Index& distance, int64_t number) {
    return std::pair(shapes.try_emplace(distance - distance.constant(), number).first->second, distance.constant());
  };
  for (int64_t depth = 0; depth < tiling_.slice_depth; depth += atom_.depth)
    depths_.push_back(classify(patch.distance(space.offsets(Role::depth, within + Index(depth))), depth));
  const ir::Variable line("line", atom_.rows);
  shapes.clear();
  for (int64_t slab = 0; slab < tiling_.slabs; ++slab)
    slabs_.push_back(classify(patch.distance(space.offsets(Role::row, row(slab, line))), slab));
  rounds_ = tiling_.products > 1 ? chained_rounds() : shared_rounds();
}

void Multiplier::clear() {
  for_blocks(HardwareOp::clear, sums_);
  if (tiling_.products == 1) settle(sums_);
}

Value Multiplier::sum(int64_t batch, int64_t slab, int64_t element) const {
  return builder_.load({sums_, {}, (batch * tiling_.slabs + slab) * block_size_ + element});
}

Index Multiplier::row(const Index& slab, const Index& line) const {
  return space_.row_at(slab * (tiling_.row_units * atom_.rows) + first_row_ + line);
}

kir::Place Multiplier::place_of_sum(const Index& slab, const Index& element) const {
  const kir::Place place = atom_.sum_place(thread_, element);
  return {row(slab, place.line), space_.column_at(first_column_ + place.step)};
}

kir::Address Multiplier::sums_of(const Product& product) const {
  return {sums_, {}, (space_.slices()[product.slice].batch * tiling_.slabs + product.slab) * block_size_};
}

kir::Address Multiplier::partial_sums_of(const Product& product) const {
  return {partial_sums_, {}, atom_.asynchronous() ? 0 : product.slab * block_size_};
}

Multiplier::Product Multiplier::product(int64_t slice, int64_t depth, int64_t slab) const {
  const auto [depth_shape, to_depth] = depths_[depth / atom_.depth];
  const auto [slab_shape, to_slab] = slabs_[slab];
  const int64_t distance = to_depth + to_slab + patch_.distance(space_.slices()[slice].offsets).constant();
  return {slice, depth, slab, {depth_shape, distance, slab_shape}};
}

/// Rounds in which products with the same left operand come together, so that it is fetched once.
std::vector<Multiplier::Round> Multiplier::shared_rounds() const {
  Round all;
  for (int64_t slice = 0; slice < tiling_.slices; ++slice) {
    for (int64_t depth = 0; depth < tiling_.slice_depth; depth += atom_.depth) {
      for (int64_t slab = 0; slab < tiling_.slabs; ++slab) all.push_back(product(slice, depth, slab));
    }
  }
  std::ranges::sort(all, {}, [&](const Product& one) {
    const auto [depth_shape, distance, slab_shape] = one.left;
    return std::tuple(depth_shape, atom_.asynchronous() ? distance : distance - slabs_[one.slab].second, slab_shape,
                      one.slab);
  });
  const auto is_fetched = [&](int64_t i) { return i == 0 || all[i].left != all[i - 1].left; };
  const int64_t fetches = std::ranges::count_if(std::views::iota(int64_t{0}, std::ssize(all)), is_fetched);
  // A round must outlast the fetches for the next.
  const Registers registers = share_registers(tiling_);
  const bool is_long =
      (tiling_.unit_columns() < 128 || tiling_.relays) && registers.multiplier >= registers.needed + kSpareRegisters;
  const int64_t longest = !atom_.asynchronous() ? tiling_.slabs : is_long ? 4 : 2;
  std::vector<Round> rounds(std::min(round_up(ceil_div(fetches, longest), tiling_.overlaps_rounds() ? 2 : 1), fetches));
  for (int64_t i = 0, fetched = -1; i < std::ssize(all); ++i) {
    fetched += is_fetched(i) ? 1 : 0;
    rounds[fetched * std::ssize(rounds) / fetches].push_back(all[i]);
  }
  return rounds;
}

/// Rounds that each make one short partial sum.
std::vector<Multiplier::Round> Multiplier::chained_rounds() const {
  const int64_t slabs_at_once = atom_.asynchronous() ? 1 : tiling_.slabs;
  std::vector<Round> rounds;
  for (int64_t batch = 0; batch < tiling_.batches; ++batch) {
    std::vector<std::pair<int64_t, int64_t>> chain;
    for (int64_t slice = 0; slice < tiling_.slices; ++slice) {
      if (space_.slices()[slice].batch != batch) continue;
      for (int64_t depth = 0; depth < tiling_.slice_depth; depth += atom_.depth) chain.emplace_back(slice, depth);
    }
    const int64_t pieces = ceil_div(std::ssize(chain) * atom_.depth, kChainTerms);
    for (int64_t first_slab = 0; first_slab < tiling_.slabs; first_slab += slabs_at_once) {
      rounds.resize(rounds.size() + pieces);
      for (int64_t i = 0; i < std::ssize(chain); ++i) {
        Round& round = rounds.end()[i * pieces / std::ssize(chain) - pieces];
        for (int64_t slab = first_slab; slab < first_slab + slabs_at_once; ++slab) {
          round.push_back(product(chain[i].first, chain[i].second, slab));
        }
      }
    }
  }
  return rounds;
}

void Multiplier::add_step(const Stage& stage, const Corner& corner, const std::function<void(int, int)>& meanwhile) {
  stage_ = stage;
  patch_start_ = stage.patch + patch_.first(corner);
  row_starts_.clear();
  words_.clear();
  swizzled_.clear();
  const int count = static_cast<int>(rounds_.size());
  Lefts lefts = fetch_lefts(rounds_.front());
  // The last round of the step before may still be reading its registers, so it must share none with this fetch.
  if (runs_on()) words_.clear();
  for (int number = 0; number < count; ++number) {
    issue(rounds_[number], lefts);
    // The registers of the round before are free for the next one's fetches only once it has finished.
    if (tiling_.overlaps_rounds()) await_rounds(1);
    if (number + 1 < count) lefts = fetch_lefts(rounds_[number + 1]);
    meanwhile(number, count);
    if (!tiling_.overlaps_rounds() || (number + 1 == count && !runs_on())) await_rounds(0);
    if (tiling_.products > 1) add_partial_sums(rounds_[number]);
  }
}

void Multiplier::finish() {
  if (runs_on()) builder_.emit(Hardware{HardwareOp::end_multiplies});
  if (tiling_.products == 1) settle(sums_);
}

/// Waits for all but the latest few.
void Multiplier::await_rounds(int later) {
  if (atom_.asynchronous()) builder_.emit(Hardware{.op = HardwareOp::await_multiplies, .settings = {.count = later}});
}

Multiplier::Lefts Multiplier::fetch_lefts(const Round& round) {
  Lefts lefts;
  for (const Product& product : round) {
    if (!lefts.contains(product.left)) lefts.emplace(product.left, fetch_left(product));
  }
  return lefts;
}

void Multiplier::issue(const Round& round, const Lefts& lefts) {
  rights_.clear();
  std::map<decltype(Product::left), Values> parts;
  for (const auto& [place, lanes] : lefts) {
    parts.emplace(place, split_into_parts(builder_, builder_.pick(lanes), tiling_.parts()));
  }
  if (atom_.asynchronous()) builder_.emit(Hardware{HardwareOp::begin_multiplies});
  std::set<int64_t> started;
  for (const Product& product : round) {
    const Values& left = parts.at(product.left);
    if (tiling_.products == 1) {
      multiply(sums_of(product), left.front(), product, 0, false);
      continue;
    }
    for (const auto& [left_part, right_part] : kPartsOfProducts) {
      multiply(partial_sums_of(product), left[left_part], product, right_part, started.insert(product.slab).second);
    }
  }
  if (atom_.asynchronous()) builder_.emit(Hardware{HardwareOp::commit_multiplies});
}

void Multiplier::multiply(const kir::Address& sums, Value left, const Product& product, int part, bool fresh) {
  const Panel& panel = tiling_.panel;
  const Index start = stage_.panel + part * panel.elements;
  const int64_t depth = product.slice * tiling_.slice_depth + product.depth;
  kir::HardwareSettings settings{.atom = &atom_, .fresh = fresh};
  if (atom_.asynchronous()) {
    settings.count = static_cast<int>(tiling_.unit_columns());
    settings.pitch = static_cast<int>(panel.piece_pitch);
    settings.transposed = panel.transposed;
    settings.swizzled = tiling_.panel_is_boxes;
    const Index place = start + panel.position(first_column_, depth);
    const kir::Address right = builder_.address(stage_.panels, place - place.constant());
    builder_.emit(Hardware{
        HardwareOp::multiply_async, {sums, right}, {left, builder_.index(place.constant() / panel.chunk)}, settings});
    return;
  }
  kir::Address block = sums;
  for (int64_t column = 0; column < tiling_.unit_columns(); column += kColumnBlock) {
    const Value right = fetch_right(start, first_column_ + column, depth);
    builder_.emit(Hardware{HardwareOp::multiply, {block}, {left, right}, settings});
    block.displacement += atom_.sum_elements();
  }
}

void Multiplier::for_blocks(HardwareOp op, kir::BufferId sums) {
  for (int64_t first = 0; first < builder_.kernel().buffers[sums].elements; first += block_size_)
    builder_.emit(Hardware{op, {{sums, {}, first}}, {}, {.count = static_cast<int>(block_size_)}});
}

void Multiplier::settle(kir::BufferId sums) {
  if (atom_.asynchronous()) for_blocks(HardwareOp::settle, sums);
}

void Multiplier::add_partial_sums(const Round& round) {
  settle(partial_sums_);
  std::set<int64_t> done;
  for (const Product& product : round) {
    if (!done.insert(product.slab).second) continue;
    kir::Address total = sums_of(product);
    kir::Address partial = partial_sums_of(product);
    for (int64_t i = 0; i < block_size_; ++i, ++total.displacement, ++partial.displacement) {
      builder_.store(total, builder_.apply(ir::Operator::add, {builder_.load(total), builder_.load(partial)}));
    }
  }
}

Value Multiplier::load_matrices(kir::BufferId buffer, const Index& place, int count, bool transposed) {
  const kir::Address address = builder_.address(buffer, place, tiling_.panel.chunk);
  return builder_.emit(Hardware{HardwareOp::load_matrices, {address}, {}, {.count = count, .transposed = transposed}},
                       {{atom_.input, count * 4 / size_of(atom_.input)}});
}

std::vector<kir::Lane> Multiplier::fetch_left(const Product& product) {
  const auto place_of = [&](int number) {
    const kir::Place place = patch_.fetch_place(thread_, number);
    // Rows and depth stay two terms: all their sums, computed ahead of the loop, would not fit in the registers.
    const Index to_row = patch_.distance(space_.offsets(Role::row, row(product.slab, place.line)));
    const auto [start, is_new] = row_starts_.try_emplace(to_row - to_row.constant());
    if (is_new) {
      const Index whole = patch_start_ - patch_start_.constant() + start->first;
      const int word = tiling_.pairs_rows() && (whole % 2).as_constant() ? 2 : 1;
      start->second = define(builder_, "row_start", whole / word) * word + whole % word + patch_start_.constant();
    }
    return start->second + to_row.constant() + patch_.distance(space_.slices()[product.slice].offsets) +
           patch_.distance(space_.offsets(Role::depth, place.step + product.depth));
  };
  const Value matrices = fetch_ == Fetch::elements ? Value{}
                                                   : load_matrices(stage_.patches, unswizzled(place_of(0)), 4,
                                                                   fetch_ == Fetch::transposed_matrices);
  std::vector<kir::Lane> lanes;
  for (int i = 0; i < atom_.left_elements(); ++i) {
    lanes.push_back(matrices ? kir::Lane{matrices, i} : fetch_element(place_of(i)));
  }
  return lanes;
}

/// Where a chunk of the patch really lies: in a swizzled one, its number in its line is XORed with the line's.
Index Multiplier::unswizzled(const Index& place) {
  if (!tiling_.patch_is_swizzled) return place;
  const int chunk = tiling_.panel.chunk;
  const int64_t within = floor_mod(place.constant(), kSwizzledBytes / size_of(atom_.input));
  const Index varying = place - place.constant() + within;
  const auto [moved, is_new] = swizzled_.try_emplace(varying);
  if (is_new) {
    const Value plain = builder_.cast(DType::u32, builder_.index(varying));
    const Value line = builder_.apply(ir::Operator::floor_divide, {plain, builder_.constant(DType::u32, 8)});
    const Value change = builder_.apply(ir::Operator::bit_and, {line, builder_.constant(DType::u32, 7 * chunk)});
    const ir::Variable variable("chunk_start", (tiling_.stages + 1) * tiling_.patch_elements);
    builder_.bind(variable, builder_.apply(ir::Operator::bit_xor, {plain, change}));
    moved->second = variable;
  }
  return moved->second + (place.constant() - within);
}

/// Where a thread's rows are neighbours, they and their taps come in words of two elements.
kir::Lane Multiplier::fetch_element(const Index& place) {
  const std::optional<int64_t> half = tiling_.pairs_rows() ? (place % 2).as_constant() : std::nullopt;
  if (!half) return {builder_.load(builder_.address(stage_.patches, place))};
  Value& word = words_[place - *half];
  if (!word) word = builder_.load(builder_.address(stage_.patches, place - *half, 2), 2);
  return {word, static_cast<int>(*half)};
}

Value Multiplier::fetch_right(const Index& start, const Index& column, int64_t depth) {
  const Panel& panel = tiling_.panel;
  const auto place_of = [&](const Index& line, const Index& step) {
    return start + panel.position(column + line, step + depth);
  };
  Value& known = rights_[place_of(0, 0)];
  if (known) return known;
  if (panel.as_matrices) {
    const Index block = thread_ / 8 % 2 * panel.chunk;
    const Index place = panel.transposed ? place_of(0, block + thread_ % 8) : place_of(thread_ % 8, block);
    return known = load_matrices(stage_.panels, place, 2, panel.transposed);
  }
  std::vector<kir::Lane> lanes;
  for (int i = 0; i < atom_.right_elements(); ++i) {
    const kir::Place place = atom_.right_place(thread_, i);
    lanes.push_back({builder_.load(builder_.address(stage_.panels, place_of(place.line, place.step)))});
  }
  return known = builder_.pick(std::move(lanes));
}

}  // namespace kiln::templates::contraction
