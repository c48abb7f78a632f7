#include "plan/serialize.h"

#include "plan/known_targets.h"
#include "tests/devices.h"

namespace kiln {
namespace {

Plan example() {
  return {
      .target = ptx_target("sm_80"),
      .inputs = {{"x", {.dtype = DType::bf16, .shape = {3, 5}, .strides = {-5, 1}, .offset = 1}}},
      .outputs = {{"y", TensorType::dense(DType::u8, {}), 0}},
      .launches = {{"main", {.groups = std::int64_t{1} << 40, .team = 2}, {TensorArgument{1}, WorkspaceArgument{16}}}},
      .workspace_bytes = 32,
      .source = "text",
      .code = std::string("\0\xff\xfe", 3)};
}

TEST_CASE("a plan survives storage") {
  const Plan plan = deserialize(serialize(example()));
  CHECK(plan.target == example().target);
  CHECK(plan.inputs == example().inputs);
  CHECK(plan.outputs == example().outputs);
  CHECK(plan.code == example().code);
  CHECK(plan.launches[0].grid.groups == std::int64_t{1} << 40);
  CHECK(plan.launches[0].arguments == example().launches[0].arguments);
}

TEST_CASE("any damage to a stored plan is refused") {
  const std::string bytes = serialize(example());
  for (std::size_t place = 0; place < bytes.size(); ++place) {
    std::string flipped = bytes;
    flipped[place] ^= 1;
    CHECK_THROWS_AS(deserialize(flipped), UserError);
    CHECK_THROWS_AS(deserialize(bytes.substr(0, place)), UserError);
  }
  CHECK_REFUSED(deserialize(serialize(example(), "one key"), "another"), "checksum");
  CHECK_REFUSED(deserialize("kiln bundle 999\n" + std::string(100, ' ')), "format version");
}

TEST_CASE("a GPU gets the latest architecture that it can run") {
  CHECK(ptx_target(87).architecture == "sm_86");
  CHECK(ptx_target(90).architecture == "sm_90a");
  CHECK(ptx_target(120).architecture == "sm_90");
  CHECK(ptx_target(120).generation < 90);
  CHECK_REFUSED(ptx_target(61), "6.1");
}

}  // namespace
}  // namespace kiln
