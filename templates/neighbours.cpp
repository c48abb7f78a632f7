#include "templates/neighbours.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <unordered_map>

namespace kiln::templates {
namespace {

constexpr int64_t kWidestStep = 4;
constexpr int64_t kLongestRun = 16;

ir::Expr moved(const ir::Expr& read, std::size_t dimension, const ir::Index& distance) {
  std::vector<ir::Index> subscripts = read.as<ir::Access>()->subscripts;
  subscripts[dimension] = subscripts[dimension] + distance;
  return ir::access(read.as<ir::Access>()->tensor, read.type(), std::move(subscripts));
}

/// Reads that differ only in the constant of one subscript, by that constant.
struct Line {
  std::size_t dimension;
  std::map<int64_t, ir::Expr> reads;
};

/// Along the last dimension of short steps in which a read has company.
std::vector<Line> lines_of(const ir::Program& program, std::vector<ir::Expr> reads) {
  std::vector<Line> lines;
  std::size_t rank = 0;
  for (const ir::Expr& read : reads) rank = std::max(rank, read.as<ir::Access>()->subscripts.size());
  while (rank-- > 0) {
    std::unordered_map<ir::Expr, std::size_t> numbers;
    const std::size_t before = lines.size();
    for (const ir::Expr& read : std::exchange(reads, {})) {
      const auto& [tensor, subscripts] = *read.as<ir::Access>();
      if (rank >= subscripts.size() || std::abs(program.tensors[tensor].type.strides[rank]) > kWidestStep) {
        reads.push_back(read);
        continue;
      }
      const auto [found, is_new] = numbers.try_emplace(moved(read, rank, -subscripts[rank].constant()), lines.size());
      if (is_new) lines.push_back({rank});
      lines[found->second].reads.emplace(subscripts[rank].constant(), read);
    }
    for (const Line& line : std::span(lines).subspan(before)) {
      if (line.reads.size() == 1) reads.push_back(line.reads.begin()->second);
    }
  }
  return lines;
}

}  // namespace

std::vector<Neighbours> find_neighbours(const ir::Program& program, std::span<const ir::Expr> nodes) {
  std::vector<ir::Expr> reads;
  std::ranges::copy_if(nodes, back_inserter(reads), [](const ir::Expr& node) { return node.as<ir::Access>(); });
  std::vector<Neighbours> found;
  for (const auto& [dimension, line] : lines_of(program, std::move(reads))) {
    for (auto next = line.begin(); next != line.end();) {
      const auto [start, first] = *next;
      std::vector<std::pair<ir::Expr, int>> members;
      for (; next != line.end() && next->first - start < kLongestRun; ++next) {
        if (!members.empty() && next->first - start - members.back().second > kWidestStep) break;
        members.emplace_back(next->second, next->first - start);
      }
      if (members.size() == 1) continue;
      const ir::Variable offset("offset", members.back().second + 1);
      found.push_back({offset, moved(first, dimension, offset), std::move(members)});
    }
  }
  return found;
}

}  // namespace kiln::templates
