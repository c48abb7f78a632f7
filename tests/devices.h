#pragma once

#include <doctest/doctest.h>

#include <cstdio>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kiln/device.hpp"

namespace kiln::testing {

/// The device, or else nothing and a line that says that its tests are skipped.
inline std::optional<Device> device_or_skip(const std::string& id) {
  try {
    return Device::open(id);
  } catch (const UserError& error) {
    static std::set<std::string> reported;
    if (reported.insert(id).second) std::printf("[skipped] the tests on %s: %s\n", id.c_str(), error.what());
    return std::nullopt;
  }
}

/// Runs `test` on each of these devices that is present.
template <class Test>
void on_devices(std::initializer_list<std::string> ids, const Test& test) {
  for (const std::string& id : ids) {
    INFO("on ", id);
    if (const auto device = device_or_skip(id)) test(*device);
  }
}

template <class Test>
void on_every_device(const Test& test) {
  on_devices({"cpu", "opencl", "emulated", "cuda"}, test);
}

template <class Element>
Buffer upload(const Device& device, const std::vector<Element>& values) {
  Buffer buffer(device, static_cast<std::int64_t>(values.size() * sizeof(Element)));
  device.stream().write(buffer, values.data(), buffer.size());
  return buffer;
}

template <class Element = float>
std::vector<Element> download(const Stream& stream, const Buffer& buffer) {
  std::vector<Element> values(buffer.size() / sizeof(Element));
  stream.read(values.data(), buffer, buffer.size());
  return values;
}

}  // namespace kiln::testing

/// Checks that an expression is refused as the user's fault, with a message that holds `text`.
#define CHECK_REFUSED(expression, text) CHECK_THROWS_WITH_AS(expression, doctest::Contains(text), kiln::UserError)
