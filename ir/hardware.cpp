#include "ir/hardware.h"

#include <iterator>

namespace kiln::kir {
namespace {

// clang-format off
constexpr HardwareInfo kOperations[] = {
    // name                 since addresses operands collective
    {"copy_async",          80,   2,        2,       false},
    {"commit_copies",       80,   0,        0,       false},
    {"await_copies",        80,   0,        0,       false},
    {"init_signal",         90,   1,        0,       false},
    {"arrive",              90,   1,        1,       false},
    {"arrive_after_copies", 90,   1,        0,       false},
    {"copy_bulk",           90,   3,        0,       false},
    {"copy_box",            90,   2,        6,       false},
    {"prefetch_map",        90,   0,        1,       false},
    {"await_signal",        90,   1,        1,       false},
    {"publish_local",       90,   0,        0,       false},
    {"give_registers",      90,   0,        0,       false},
    {"take_registers",      90,   0,        0,       false},
    {"uniform",             70,   0,        1,       false},
    {"conceal",             70,   0,        1,       false},
    {"load_matrices",       75,   1,        0,       true},
    {"round_tf32",          80,   0,        1,       false},
    {"clear",               80,   1,        0,       false},
    {"multiply",            80,   1,        2,       true},
    {"begin_multiplies",    90,   0,        0,       false},
    {"multiply_async",      90,   2,        2,       true},
    {"commit_multiplies",   90,   0,        0,       false},
    {"await_multiplies",    90,   0,        0,       false},
    {"end_multiplies",      90,   0,        0,       false},
    {"settle",              90,   1,        0,       false},
};
// clang-format on
static_assert(std::size(kOperations) == static_cast<std::size_t>(HardwareOp::settle) + 1);

}  // namespace

const HardwareInfo& info(HardwareOp op) { return kOperations[static_cast<std::size_t>(op)]; }

}  // namespace kiln::kir
