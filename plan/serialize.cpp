#include "plan/serialize.h"

#include <nlohmann/json.hpp>

#include "support/digest.h"
#include "support/error.h"

namespace kiln {
namespace {

/// Raise it whenever a field changes, or the way that kernels receive their arguments.
constexpr int kFormatVersion = 4;

std::string heading() { return fmt::format("{}{}\n", kBundleMagic, kFormatVersion); }
std::string checksum(std::string_view payload, std::string_view key) { return digest(digest(payload).append(key)); }

}  // namespace

// Lists the fields of a stored struct. The structured binding stops the build when the struct gains one.
#define KILN_STORED(Type, ...)                          \
  NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Type, __VA_ARGS__) \
  inline std::string_view kind_of(const Type& value) {  \
    [[maybe_unused]] const auto& [__VA_ARGS__] = value; \
    return #Type;                                       \
  }

template <class... Kinds>
void to_json(nlohmann::json& json, const std::variant<Kinds...>& value) {
  std::visit([&](const auto& held) { json[std::string(kind_of(held))] = held; }, value);
}

template <class... Kinds>
void from_json(const nlohmann::json& json, std::variant<Kinds...>& value) {
  const auto read = [&]<class Kind>(const Kind& kind) {
    const auto found = json.find(kind_of(kind));
    if (found != json.end()) value = found->template get<Kind>();
    return found != json.end();
  };
  if (!(read(Kinds{}) || ...)) refuse("the bundle needs a later version of kiln");
}

void to_json(nlohmann::json& json, DType type) { json = name_of(type); }
void from_json(const nlohmann::json& json, DType& type) { type = parse_dtype(json.get<std::string>()); }
NLOHMANN_JSON_SERIALIZE_ENUM(Backend, {{Backend::opencl, "opencl"}, {Backend::ptx, "ptx"}, {Backend::host, "host"}})

NLOHMANN_JSON_SERIALIZE_ENUM(Formula::Kind, {{Formula::Kind::constant, "constant"},
                                             {Formula::Kind::size, "size"},
                                             {Formula::Kind::sum, "+"},
                                             {Formula::Kind::product, "*"},
                                             {Formula::Kind::quotient, "//"},
                                             {Formula::Kind::remainder, "%"},
                                             {Formula::Kind::minimum, "min"},
                                             {Formula::Kind::maximum, "max"}})

KILN_STORED(Target, backend, architecture, generation, processors, max_threads, resident_threads, subgroup_size,
            vector_bytes, register_bytes, local_bytes, unaligned_vectors, cooperative, has_f64)
KILN_STORED(TensorType, dtype, shape, strides, offset)
KILN_STORED(TensorInfo, name, type, same_as)
KILN_STORED(TensorArgument, tensor)
KILN_STORED(WorkspaceArgument, offset)
KILN_STORED(Grid, groups, threads, dynamic_local_bytes, team, cluster)
KILN_STORED(Formula, kind, number, operands)
KILN_STORED(Sizing::Size, name, tensor, dimension, typical, limit)
KILN_STORED(Sizing::Requirement, slack, message)
KILN_STORED(Sizing::Tensor, shape, strides)
KILN_STORED(Sizing::Growth, offset, bytes)
KILN_STORED(Sizing, sizes, requirements, tensors, growths)
KILN_STORED(BoxMap::Dimension, size, stride, box)
KILN_STORED(BoxMap, memory, start, element_bytes, dimensions, swizzled)
KILN_STORED(Launch, kernel, grid, arguments, sizes, bricks, maps)
KILN_STORED(Plan, name, target, inputs, outputs, launches, workspace_bytes, sizing, source, code, binary)

std::string serialize(const Plan& plan, std::string_view key) {
  std::string payload;
  nlohmann::json::to_msgpack(plan, payload);
  return heading() + checksum(payload, key) + payload;
}

Plan deserialize(std::string_view bytes, std::string_view key) {
  if (!bytes.starts_with(kBundleMagic)) refuse("this is not a kiln bundle; `kiln export` writes one");
  const std::size_t start = heading().size() + kDigestLength;
  if (bytes.size() < start) refuse("the bundle is damaged: it is cut short");
  if (!bytes.starts_with(heading())) {
    refuse("the bundle does not have format version {}, the one that this kiln reads; export it again", kFormatVersion);
  }
  const std::string_view payload = bytes.substr(start);
  if (bytes.substr(start - kDigestLength, kDigestLength) != checksum(payload, key)) {
    refuse("the bundle is damaged: its checksum is wrong");
  }
  try {
    return nlohmann::json::from_msgpack(payload).get<Plan>();
  } catch (const nlohmann::json::exception& error) {
    refuse("the bundle is from another version of kiln: {}", error.what());
  }
}

std::string describe(const Plan& plan) {
  nlohmann::json json = plan;
  for (const char* code : {"source", "code", "binary"}) json.erase(code);
  json["version"] = kFormatVersion;
  return json.dump(2) + '\n';
}

std::string describe(const Target& target) { return nlohmann::json(target).dump(); }

}  // namespace kiln
