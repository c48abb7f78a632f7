#pragma once

#include <chrono>

namespace kiln::bench {

/// That `work` takes, by the host's clock.
double microseconds(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace kiln::bench
