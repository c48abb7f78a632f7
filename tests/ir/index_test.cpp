#include "ir/index.h"

#include <functional>

#include "ir/facts.h"
#include "tests/ir/property.h"

namespace kiln::ir {
namespace {

using Point = std::vector<int64_t>;

int64_t between(int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }
int64_t divisor() { return *rc::gen::element<int64_t>(2, 3, 4, 6, 8, 12); }

/// An index beside the plain arithmetic that it was built by.
struct Sample {
  Index index;
  std::function<int64_t(const Point&)> value;
};

/// Three variables with small ranges, and every point of them.
struct Space {
  std::vector<Variable> variables;
  std::vector<Point> points{{}};

  Space() {
    for (const char* name : {"a", "b", "c"}) {
      const int64_t low = between(0, 2) == 0 ? between(-5, 3) : 0;
      const Interval range{low, low + between(0, variables.empty() ? 13 : 3)};
      variables.emplace_back(name, range);
      for (Point point : std::exchange(points, {})) {
        point.push_back(0);
        for (point.back() = range.low; point.back() <= range.high; ++point.back()) points.push_back(point);
      }
    }
  }

  Substitution at(const Point& point) const {
    return {{variables[0], point[0]}, {variables[1], point[1]}, {variables[2], point[2]}};
  }

  Sample linear() const {
    const Point k = {between(-4, 8), between(-2, 4), between(-1, 1), between(-9, 9)};
    return {variables[0] * k[0] + variables[1] * k[1] + variables[2] * k[2] + k[3],
            [k](const Point& p) { return p[0] * k[0] + p[1] * k[1] + p[2] * k[2] + k[3]; }};
  }

  Sample sample(int depth) const {
    if (depth == 0) return linear();
    const Sample x = sample(depth - 1);
    const int64_t d = divisor();
    const int64_t k = between(-2, 4);
    const auto with = [&](auto on_indices, auto on_numbers) {
      const Sample y = sample(static_cast<int>(between(0, depth - 1)));
      return Sample{on_indices(x.index, y.index), [=](const Point& p) { return on_numbers(x.value(p), y.value(p)); }};
    };
    const auto weighted = [k](auto a, auto b) { return a + b * k; };
    const int64_t e = divisor();
    switch (between(0, 9)) {
      case 0:
      case 1:
        return {x.index / d, [=](const Point& p) { return floor_div(x.value(p), d); }};
      case 2:
      case 3:
        return {x.index % d, [=](const Point& p) { return floor_mod(x.value(p), d); }};
      case 4:
        return {x.index / d % e * d + x.index % d, [=](const Point& p) { return floor_mod(x.value(p), d * e); }};
      case 5:
        return with([](auto a, auto b) { return min(a, b); }, [](auto a, auto b) { return std::min(a, b); });
      case 6:
        return with([](auto a, auto b) { return max(a, b); }, [](auto a, auto b) { return std::max(a, b); });
      case 7:
        return depth == 1 ? with(std::multiplies(), std::multiplies()) : x;
      default:
        return with(weighted, weighted);
    }
  }
};

bool holds(bool equality, int64_t value) { return equality ? value == 0 : value >= 0; }
Condition condition_on(bool equality, const Index& index) {
  return equality ? Condition::zero(index) : Condition::non_negative(index);
}

TEST_CASE("simplification keeps every value, and the range holds them all") {
  check_property(600, [] {
    const Space space;
    const Sample sample = space.sample(4);
    RC_LOG() << to_string(sample.index);
    for (const Point& point : space.points) {
      const int64_t expected = sample.value(point);
      RC_ASSERT_FALSE(sample.index.substitute(space.at(point)) != expected);
      RC_ASSERT(sample.index.range().contains({expected, expected}));
    }
  });
}

TEST_CASE("a condition in lowest terms, and its opposite, mean what was written") {
  check_property(400, [] {
    const Space space;
    const Sample sample = space.sample(static_cast<int>(between(0, 2)));
    const bool equality = between(0, 1) == 1;
    const Condition condition = condition_on(equality, sample.index);
    const std::optional<Condition> opposite = condition.negated();
    RC_LOG() << to_string(sample.index) << " became " << to_string(condition);
    for (const Point& point : space.points) {
      const bool expected = holds(equality, sample.value(point));
      RC_ASSERT(condition.substitute(space.at(point)).decide().value() == expected);
      RC_ASSERT(condition.decide().value_or(expected) == expected);
      if (opposite) RC_ASSERT(opposite->substitute(space.at(point)).decide().value() != expected);
    }
  });
}

TEST_CASE("facts never exclude a value that can occur") {
  check_property(300, [] {
    const Space space;
    Facts facts;
    std::vector<Point> allowed = space.points;
    for (int64_t count = between(0, 3); count > 0; --count) {
      const Sample fact = space.sample(static_cast<int>(between(0, 1)));
      const bool equality = between(0, 3) == 0;
      facts.assume(condition_on(equality, fact.index));
      std::erase_if(allowed, [&](const Point& point) { return !holds(equality, fact.value(point)); });
    }
    const Sample sample = space.sample(2);
    const Interval range = facts.range(sample.index);
    for (const Point& point : allowed) RC_ASSERT(range.contains({sample.value(point), sample.value(point)}));
  });
}

TEST_CASE("the digits of a number join up again") {
  check_property(1000, [] {
    const Variable t("t", 100000);
    const Variable u("u", between(1, 50));
    const Variable lane("lane", 4);
    const Index x = t * between(1, 30) + u * between(0, 50) + lane * between(0, 1) + between(-20, 20);
    const int64_t a = between(2, 12);
    const int64_t b = between(2, 12);
    const int64_t k = between(1, 3);
    RC_LOG() << to_string(x);
    RC_ASSERT(to_string(x / a * (k * a) + x % a * k) == to_string(x * k));
    RC_ASSERT(to_string(x / (a * b) * (a * b) + x / a % b * a + x % a) == to_string(x));
    RC_ASSERT(to_string(x / a / b) == to_string(x / (a * b)));
    RC_ASSERT(to_string(x % (a * b) % a) == to_string(x % a));
  });
}

TEST_CASE("the simplifications that templates rely on") {
  const Variable t("t", 100000);
  const Variable s("s", 1000);
  const Variable lane("lane", 4);
  CHECK(to_string((4 * t + lane) / 1024) == "t // 256");
  CHECK(to_string((4 * t + lane) % 1024) == "lane + 4 * (t % 256)");
  CHECK(to_string((s + 8) / 4 - s / 4) == "2");
  CHECK(to_string((s - s % 4 + 4 * t) % 4) == "0");
  CHECK(to_string((s - s % 4) / 4) == "s // 4");
  CHECK(to_string((lane + 9) / 8) == "1");
  CHECK(to_string((lane + 9) % 8) == "lane + 1");
  CHECK(to_string(s % 12 / 4) == "s // 4 % 3");
  CHECK(to_string(min(s, s + lane) + max(lane, 3)) == "s + 3");
  CHECK(to_string(Condition::less(4 * t + lane, 1000)) == "t <= 249");
  CHECK(Condition::non_negative(4 * t - 3) == Condition::non_negative(4 * t - 1));
  CHECK(Condition::zero(2 * t - 2 * s + 1).decide() == false);
}

TEST_CASE("facts prove accesses in range") {
  const Variable i("i", 640);
  const Variable j("j", 640);
  const Variable r("r", 3);
  Facts facts;
  CHECK(facts.range(i - i / 7 * 7) == Interval{0, 6});
  CHECK(facts.range(i - min(i, j)) == Interval{0, 639});
  SUBCASE("through an equality") {
    facts.assume(Condition::zero(j - (2 * i + r - 1)));
    CHECK(facts.range(2 * i + r - 1) == Interval{0, 639});
    CHECK(facts.range(i) == Interval{0, 320});
  }
  SUBCASE("through a chain of inequalities") {
    facts.assume(Condition::less(j, i));
    facts.assume(Condition::less(r, j));
    CHECK(facts.range(i - r - 2) == Interval{0, 637});
    CHECK(facts.range(min(i - j, 5)) == Interval{1, 5});
  }
  SUBCASE("through a remainder") {
    facts.assume(Condition::zero(i % 2));
    CHECK(facts.range(i + 1) == Interval{1, 639});
  }
  SUBCASE("in a place that cannot be reached") {
    facts.assume(Condition::less(i, j));
    facts.assume(Condition::less(j, i));
    CHECK(facts.range(r).empty());
  }
}

TEST_CASE("an index over an empty variable has an empty range") {
  const Variable none("none", 0);
  const Variable i("i", 10);
  const Index index = min((3 * none + i) / 2 % 3, i) * i;
  CHECK(index.range().empty());
  CHECK(Facts().range(index).empty());
}

TEST_CASE("overflow is an error, never a wrong value") {
  const Variable i("i", int64_t{1} << 62);
  CHECK_THROWS_AS(i * 4, IndexOverflow);
  CHECK_THROWS_AS(Index(INT64_MAX) + 1, IndexOverflow);
  const Variable any("any", Interval{INT64_MIN, INT64_MAX});
  CHECK(Facts().range(min(max(any, 0), 9)) == Interval{0, 9});
  CHECK((any / 2).range() == Interval{INT64_MIN / 2, INT64_MAX / 2});
  CHECK((any % 5).range() == Interval{0, 4});
}

}  // namespace
}  // namespace kiln::ir
